#include "plan/step/checker.h"

#include <math.h>
#include <stdlib.h>

#include "plan/lower/cost.h"

#define FLAW(err, format, ...)                                                                               \
    CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "the plan is unsound: " format "; please report this", __VA_ARGS__)

/* A worker computes on one clock, and carries out what it has started, in order, on another. */
typedef struct {
    const PlanRequest *request;
    const InstructionList *list;
    int64_t next, oldest_open;
    double *started; /* by instruction */
    double clock, comm_clock, busy;
} Simulated;

/* The operation that the worker's communication stands at, or NULL. */
static const CommOp *open_operation(Simulated *worker) {
    const Instruction *instructions = worker->list->instructions.items;
    while (worker->oldest_open < worker->next && instructions[worker->oldest_open].kind != INSTRUCTION_START)
        worker->oldest_open++;
    return worker->oldest_open < worker->next ? &instructions[worker->oldest_open].comm : NULL;
}

static double ready_time(const Simulated *worker) {
    return fmax(worker->comm_clock, worker->started[worker->oldest_open]);
}

static void finish_operation(Simulated *worker, double time) {
    worker->comm_clock = time;
    worker->oldest_open++;
}

static double cost_of(const Instruction *instruction) {
    double cost = 0;
    for (int32_t i = instruction->begin; i < instruction->end; i++)
        cost += instruction->program->calls[i].cost;
    return cost;
}

static bool compute(Simulated *worker) {
    int64_t from = worker->next;
    for (; worker->next < worker->list->instructions.count; worker->next++) {
        const Instruction *instruction = &worker->list->instructions.items[worker->next];
        if (instruction->kind == INSTRUCTION_WAIT && open_operation(worker))
            break;
        if (instruction->kind == INSTRUCTION_WAIT)
            worker->clock = fmax(worker->clock, worker->comm_clock);
        worker->started[worker->next] = worker->clock;
        worker->clock += cost_of(instruction);
        worker->busy += cost_of(instruction);
    }
    return worker->next > from;
}

/* A station's replicas run the same list, so among collectives only those of all workers can hold one up. */
static convoy_status communicate(Simulated *all, int stations, int index, bool *progress, convoy_error *err) {
    const CommOp *op = open_operation(&all[index]);
    if (op && !cvy_comm_is_transfer(op) && op->group != GROUP_ALL) {
        finish_operation(&all[index], ready_time(&all[index]));
        *progress = true;
    }
    if (!op || op->kind != COMM_SEND)
        return CONVOY_OK;
    Simulated *receiver = &all[op->root % stations];
    const CommOp *receive = open_operation(receiver);
    if (!receive || receive->kind != COMM_RECEIVE || receive->root % stations != index)
        return CONVOY_OK;
    const Instruction *sent = &all[index].list->instructions.items[all[index].oldest_open],
                      *wanted = &receiver->list->instructions.items[receiver->oldest_open];
    if (receive->count != op->count || sent->chunk != wanted->chunk || sent->stage != wanted->stage ||
        sent->phase != wanted->phase)
        return FLAW(err, "station %d sends another message than its peer expects", index);
    double arrival = fmax(ready_time(&all[index]), ready_time(receiver)) +
                     cvy_transfer_cost(receiver->request, (double)op->count);
    finish_operation(&all[index], arrival);
    finish_operation(receiver, arrival);
    *progress = true;
    return CONVOY_OK;
}

static bool pass_barrier(Simulated *all, int stations) {
    double time = 0;
    for (int i = 0; i < stations; i++) {
        const CommOp *op = open_operation(&all[i]);
        if (!op || cvy_comm_is_transfer(op) || op->group != GROUP_ALL)
            return false;
        time = fmax(time, ready_time(&all[i]));
    }
    for (int i = 0; i < stations; i++)
        finish_operation(&all[i], time);
    return true;
}

/* A turn that collectives divide is listed once. */
static bool list_turns(const Simulated *worker, int station, Simulation *simulation) {
    const Instruction *instructions = worker->list->instructions.items;
    for (int64_t i = 0; i < worker->list->instructions.count; i++) {
        const Instruction *run = &instructions[i];
        if (run->kind != INSTRUCTION_RUN || run->chunk < 0)
            continue;
        convoy_turn turn = {station, run->stage, run->chunk, run->label,
                            worker->started[i] / simulation->cost};
        if (run->begin == run->program->segments[run->phase].begin && !CVY_PUSH(simulation->turns, turn))
            return false;
        simulation->turns.items[simulation->turns.count - 1].end =
            turn.begin + cost_of(run) / simulation->cost;
    }
    return true;
}

static convoy_status simulate(Simulated *all, int stations, Simulation *simulation, convoy_error *err) {
    for (bool progress = true; progress;) {
        progress = pass_barrier(all, stations);
        for (int i = 0; i < stations; i++) {
            progress |= compute(&all[i]);
            CVY_TRY(communicate(all, stations, i, &progress, err));
        }
    }
    double longest = 0, busy = 0;
    for (int i = 0; i < stations; i++) {
        if (open_operation(&all[i]))
            return FLAW(err, "station %d would wait for ever at instruction %d", i, (int)all[i].oldest_open);
        if (cvy_buffers_overlap(all[i].list->buffers.items, all[i].list->buffers.count))
            return FLAW(err, "two live buffers of station %d overlap", i);
        longest = fmax(longest, all[i].clock);
        busy += all[i].busy;
    }
    simulation->cost = longest;
    simulation->idle_share = longest > 0 ? 1 - busy / (longest * stations) : 0;
    simulation->turns.count = 0;
    for (int i = 0; i < stations; i++)
        if (!list_turns(&all[i], i, simulation))
            return CVY_OUT_OF_MEMORY(err);
    return CONVOY_OK;
}

convoy_status cvy_check_pipeline(WorkerPlan *const *workers, int stations, ListKind kind,
                                 Simulation *simulation, convoy_error *err) {
    Simulated *all = calloc((size_t)stations, sizeof *all);
    bool is_made = all != NULL;
    for (int i = 0; is_made && i < stations; i++) {
        all[i].request = &workers[i]->setup->request;
        all[i].list = &workers[i]->lists[kind];
        all[i].started = calloc((size_t)all[i].list->instructions.count + 1, sizeof *all[i].started);
        is_made = all[i].started != NULL;
    }
    convoy_status status = is_made ? simulate(all, stations, simulation, err) : CVY_OUT_OF_MEMORY(err);
    for (int i = 0; all && i < stations; i++)
        free(all[i].started);
    free(all);
    return status;
}
