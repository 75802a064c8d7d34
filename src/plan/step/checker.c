#include "plan/step/checker.h"

#include <math.h>
#include <stdlib.h>

#define FLAW(err, format, ...)                                                                               \
    CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "the plan is unsound: " format "; please report this", __VA_ARGS__)

typedef struct {
    const InstructionList *list;
    int64_t next;
    bool matched[2]; /* the transfers of the exchange that it stands at */
    double clock, busy;
} Simulated;

static const Instruction *current(const Simulated *stage) {
    return stage->next < stage->list->instructions.count ? &stage->list->instructions.items[stage->next]
                                                         : NULL;
}

static bool is_exchange(const Instruction *instruction) {
    return instruction && instruction->kind == INSTRUCTION_START && instruction->comm.kind == COMM_EXCHANGE;
}

/* A stage's replicas run the same list, so among collectives only those of all workers can hold one up. */
static bool is_barrier(const Instruction *instruction) {
    return instruction && instruction->kind == INSTRUCTION_START && !is_exchange(instruction) &&
           instruction->comm.group == GROUP_ALL;
}

static bool is_blocked(const Simulated *stage) {
    const Instruction *instruction = current(stage);
    if (is_exchange(instruction))
        return !stage->matched[0] || (instruction->comm.transfer_count == 2 && !stage->matched[1]);
    return !instruction || is_barrier(instruction);
}

static bool advance(Simulated *stage) {
    int64_t from = stage->next;
    for (; !is_blocked(stage); stage->next++) {
        const Instruction *instruction = current(stage);
        stage->matched[0] = stage->matched[1] = false;
        for (int32_t i = instruction->begin; i < instruction->end; i++) {
            const Program *program = instruction->program;
            double flops =
                (double)cvy_spec_flops(&program->signatures.items[program->calls[i].signature].spec);
            stage->clock += flops;
            stage->busy += flops;
        }
    }
    return stage->next > from;
}

static convoy_status match_sends(Simulated *all, int stages, int index, bool *progress, convoy_error *err) {
    Simulated *sender = &all[index];
    for (int i = 0; is_exchange(current(sender)) && i < current(sender)->comm.transfer_count; i++) {
        const Transfer *send = &current(sender)->comm.transfers[i];
        Simulated *receiver = &all[send->peer % stages];
        if (!send->is_send || sender->matched[i] || !is_exchange(current(receiver)))
            continue;
        for (int j = 0; j < current(receiver)->comm.transfer_count; j++) {
            const Transfer *receive = &current(receiver)->comm.transfers[j];
            if (receive->is_send || receiver->matched[j] || receive->peer % stages != index)
                continue;
            if (receive->size_bytes != send->size_bytes)
                return FLAW(err, "stage %d sends a message of another size than its peer expects", index);
            *progress = sender->matched[i] = receiver->matched[j] = true;
            sender->clock = receiver->clock = fmax(sender->clock, receiver->clock);
        }
    }
    return CONVOY_OK;
}

static bool pass_barrier(Simulated *all, int stages) {
    for (int i = 0; i < stages; i++)
        if (!is_barrier(current(&all[i])))
            return false;
    for (int i = 0; i < stages; i++)
        all[i].next++;
    return true;
}

static convoy_status simulate(Simulated *all, int stages, double *idle_share, convoy_error *err) {
    for (bool progress = true; progress;) {
        progress = pass_barrier(all, stages);
        for (int i = 0; i < stages; i++) {
            progress |= advance(&all[i]);
            CVY_TRY(match_sends(all, stages, i, &progress, err));
        }
    }
    double longest = 0, busy = 0;
    for (int i = 0; i < stages; i++) {
        if (current(&all[i]))
            return FLAW(err, "stage %d would wait for ever at instruction %d", i, (int)all[i].next);
        if (cvy_buffers_overlap(all[i].list->buffers.items, all[i].list->buffers.count))
            return FLAW(err, "two live buffers of stage %d overlap", i);
        longest = fmax(longest, all[i].clock);
        busy += all[i].busy;
    }
    *idle_share = longest > 0 ? 1 - busy / (longest * stages) : 0;
    return CONVOY_OK;
}

convoy_status cvy_check_pipeline(WorkerPlan *const *workers, int stages, ListKind kind, double *idle_share,
                                 convoy_error *err) {
    Simulated *all = calloc((size_t)stages, sizeof *all);
    if (!all)
        return CVY_OUT_OF_MEMORY(err);
    for (int i = 0; i < stages; i++)
        all[i].list = &workers[i]->lists[kind];
    convoy_status status = simulate(all, stages, idle_share, err);
    free(all);
    return status;
}
