#include "plan/step/turns.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "plan/step/emit.h"
#include "plan/step/strategy.h"

/* One chunk's way through one stage. */
typedef struct {
    const Program *program;
    Place regions[REGION_BOUND_COUNT];
} Passage;

/* A message to or from another station. */
typedef struct {
    int64_t turn; /* of this station, which makes or needs it */
    Turn sender;
    int peer;
    Region port;
} Handover;

typedef struct {
    const WorkerPlan *worker;
    const PlanRequest *request;
    const Timetable *table;
    InstructionList *list;
    const Turn *turns;
    int64_t turn_count;
    Passage *passages;   /* by lap and chunk */
    Handover *handovers; /* in the timetable's order */
    int64_t *needs;      /* by turn: how many handovers must have finished before it */
    int64_t handover_count, started, finished;
    bool is_sending;
} TurnWriter;

static Passage *passage_of(const TurnWriter *writer, Turn turn) {
    return &writer->passages[turn.stage / writer->request->stages * writer->request->chunks + turn.chunk];
}

static bool is_here(const TurnWriter *writer, int stage) {
    return stage >= 0 && cvy_station_of_stage(writer->request, stage) == writer->worker->station->index;
}

static void open_passage(TurnWriter *writer, const Turn *forward) {
    const WorkerPlan *worker = writer->worker;
    Passage *passage = passage_of(writer, *forward);
    const Program *program = passage->program = cvy_stage_program(
        worker->station, cvy_station_variant(worker->setup, worker->station, writer->table, forward));
    Turn source = cvy_timetable_source(writer->table, *forward);
    if (is_here(writer, source.stage)) { /* neighbours on one worker share their ports */
        passage->regions[REGION_INPUT] = passage_of(writer, source)->regions[REGION_OUTPUT];
        passage->regions[REGION_INPUT_GRAD] = passage_of(writer, source)->regions[REGION_OUTPUT_GRAD];
    }
    for (int region = 0; region < REGION_TRANSIENT_COUNT; region++)
        if (!passage->regions[region].buffer)
            passage->regions[region] = cvy_new_buffer(writer->list, program->region_bytes[region]);
    for (int region = REGION_TRANSIENT_COUNT; region < REGION_BOUND_COUNT; region++)
        passage->regions[region] = cvy_fixed_place(worker, SIDE_DEVICE, region,
                                                   (int64_t)forward->chunk * worker->setup->chunk_size *
                                                       cvy_row_bytes(writer->request, region));
}

static void add_handover(TurnWriter *writer, int64_t turn, Turn sender, int other_stage, Region port) {
    if (passage_of(writer, writer->turns[turn])->program->region_bytes[port] > 0 &&
        !is_here(writer, other_stage))
        writer->handovers[writer->handover_count++] =
            (Handover){turn, sender, cvy_station_of_stage(writer->request, other_stage), port};
}

static bool is_send(const Handover *handover) {
    return handover->port == REGION_OUTPUT || handover->port == REGION_INPUT_GRAD;
}

static int by_sender(const void *left, const void *right, void *table) {
    return cvy_timetable_compare(table, ((const Handover *)left)->sender, ((const Handover *)right)->sender);
}

static void list_handovers(TurnWriter *writer) {
    for (int64_t i = 0; i < writer->turn_count; i++) {
        Turn turn = writer->turns[i], source = cvy_timetable_source(writer->table, turn);
        if (turn.phase == PHASE_FORWARD) {
            open_passage(writer, &writer->turns[i]);
            add_handover(writer, i, source, source.stage, REGION_INPUT);
            add_handover(writer, i, turn, turn.stage + 1, REGION_OUTPUT);
        } else if (turn.phase == PHASE_BACKWARD) {
            add_handover(writer, i, source, source.stage, REGION_OUTPUT_GRAD);
            add_handover(writer, i, turn, turn.stage - 1, REGION_INPUT_GRAD);
        }
    }
    qsort_r(writer->handovers, (size_t)writer->handover_count, sizeof *writer->handovers, by_sender,
            (void *)writer->table);
    for (int64_t i = 0; i < writer->handover_count; i++)
        if (!is_send(&writer->handovers[i]))
            writer->needs[writer->handovers[i].turn] = i + 1;
}

static void finish_handovers(TurnWriter *writer, const char *label) {
    cvy_emit_wait(writer->list, label);
    writer->finished = writer->started;
    writer->is_sending = false;
}

/* Starts the handovers below `end`, as far as the turns before `turn` have made what they send. Only one send
 * is under way at a time, which bounds the buffers that wait for a slow neighbour. */
static void start_handovers(TurnWriter *writer, int64_t end, int64_t turn) {
    for (; writer->started < end; writer->started++) {
        const Handover *handover = &writer->handovers[writer->started];
        const Passage *passage = passage_of(writer, writer->turns[handover->turn]);
        if (is_send(handover) && handover->turn >= turn)
            break;
        if (is_send(handover) && writer->is_sending)
            finish_handovers(writer, "send");
        writer->is_sending |= is_send(handover);
        cvy_emit_transfer(writer->worker, writer->list, is_send(handover) ? COMM_SEND : COMM_RECEIVE,
                          handover->peer, handover->sender, passage->regions[handover->port],
                          passage->program->region_bytes[handover->port]);
    }
}

/* One past the handover that sends what the turn before this one made, or 0. */
static int64_t end_of_last_send(const TurnWriter *writer, int64_t turn) {
    for (int64_t i = writer->started; i < writer->handover_count; i++)
        if (is_send(&writer->handovers[i]))
            return writer->handovers[i].turn < turn ? i + 1 : 0;
    return 0;
}

/* Waits for the turn's message. The last turn's, and that for the next, may travel while it runs. */
static void hand_over(TurnWriter *writer, int64_t turn) {
    /* A collective within the turn would have to wait for them. */
    bool overlaps = cvy_schedule(writer->request->schedule)->overlaps_transfers && !writer->request->sync_bn;
    int64_t sent = end_of_last_send(writer, turn), needed = cvy_max(writer->needs[turn], overlaps ? 0 : sent);
    if (needed > writer->finished) {
        start_handovers(writer, needed, turn);
        finish_handovers(writer, writer->needs[turn] > writer->finished ? "receive" : "send");
    }
    if (overlaps)
        start_handovers(writer, cvy_max(sent, writer->needs[turn + 1]), turn);
}

static bool has_work(const TurnWriter *writer, Turn turn) {
    return passage_of(writer, turn)->program->segments[turn.phase].end > 0;
}

static Instruction run_of(TurnWriter *writer, Turn turn) {
    Passage *passage = passage_of(writer, turn);
    const Segment *segment = &passage->program->segments[turn.phase];
    Instruction run = {
        INSTRUCTION_RUN, cvy_phase_name(turn.phase), turn.chunk,         passage->program, segment->begin,
        segment->end,    .stage = turn.stage,        .phase = turn.phase};
    if (!passage->program->is_joint || turn.phase != PHASE_BACKWARD)
        passage->regions[REGION_WORK] = cvy_new_buffer(writer->list, segment->work_bytes);
    /* A buffer lives until the last instruction that names it. */
    for (int region = 0; region < REGION_BOUND_COUNT; region++)
        if (region == REGION_WORK || region >= REGION_TRANSIENT_COUNT || segment->uses[region])
            run.regions[region] = passage->regions[region];
    return run;
}

void cvy_emit_turns(const WorkerPlan *worker, InstructionList *list, StepBuilder *step) {
    const PlanRequest *request = &worker->setup->request;
    const Timetable *table = step ? &worker->setup->training : &worker->setup->evaluation;
    const Strategy *strategy = cvy_strategy(request->strategy);
    const TurnList *own = &table->stations[worker->station->index];
    size_t count = (size_t)own->turns.count;
    TurnWriter writer = {worker,
                         request,
                         table,
                         list,
                         own->turns.items,
                         own->turns.count,
                         calloc((size_t)request->virtual_stages * (size_t)request->chunks, sizeof(Passage)),
                         calloc(2 * count, sizeof(Handover)),
                         calloc(count + 1, sizeof(int64_t))};
    list->out_of_memory |= !writer.passages || !writer.handovers || !writer.needs;
    if (!list->out_of_memory)
        list_handovers(&writer);
    int64_t last_working = writer.turn_count - 1;
    while (!list->out_of_memory && last_working > 0 && !has_work(&writer, writer.turns[last_working]))
        last_working--;
    for (int64_t i = 0; i < writer.turn_count && !list->out_of_memory; i++) {
        hand_over(&writer, i);
        if (step && strategy->overlap && i == last_working)
            strategy->overlap(step, run_of(&writer, writer.turns[i]));
        else
            cvy_emit_run(worker, list, run_of(&writer, writer.turns[i]));
    }
    start_handovers(&writer, writer.handover_count, writer.turn_count);
    if (writer.finished < writer.started)
        finish_handovers(&writer, "send");
    free(writer.passages);
    free(writer.handovers);
    free(writer.needs);
}
