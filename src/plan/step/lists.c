#include "plan/step/lists.h"

#include <stdlib.h>

#include "plan/step/emit.h"
#include "plan/step/schedule.h"
#include "plan/step/strategy.h"

static int64_t port_bytes(const Program *program, Region port) {
    return program->port_bytes[port - REGION_INPUT];
}

static void transfer_port(const WorkerPlan *worker, InstructionList *list, const Instruction *run,
                          Region port) {
    bool is_send = port == REGION_OUTPUT || port == REGION_INPUT_GRAD;
    int peer = worker->stage->index + (port == REGION_OUTPUT || port == REGION_OUTPUT_GRAD ? 1 : -1);
    cvy_emit_transfer(worker, list, is_send, peer, run->regions[port], port_bytes(run->program, port));
}

/* Labels arrive at the first stage and scores at the last, and each is wanted at the other end. */
static void cross_pipeline(const WorkerPlan *worker, InstructionList *list, Region region,
                           int64_t size_bytes) {
    int last = worker->setup->request.stages - 1, from = region == REGION_SAMPLES ? 0 : last,
        to = last - from;
    int here = worker->stage->index;
    if (last > 0 && (here == from || here == to))
        cvy_emit_transfer(worker, list, here == from, last - here,
                          cvy_fixed_place(worker, SIDE_DEVICE, region, 0), size_bytes);
}

static int64_t score_bytes(const WorkerPlan *worker) {
    return convoy_model_classes(worker->setup->request.model) * (int64_t)sizeof(float);
}

static Instruction emit_forward(const WorkerPlan *worker, InstructionList *list, const Program *program,
                                int chunk) {
    int64_t first_image = (int64_t)chunk * worker->setup->chunk_size;
    Instruction run = {INSTRUCTION_RUN, "forward", chunk, program, 0, program->backward_begin};
    run.regions[REGION_WORK] = cvy_new_buffer(list, program->work_bytes[PHASE_FORWARD]);
    run.regions[REGION_STASH] = cvy_new_buffer(list, program->stash_bytes);
    run.regions[REGION_INPUT] = cvy_new_buffer(list, port_bytes(program, REGION_INPUT));
    run.regions[REGION_OUTPUT] = cvy_new_buffer(list, port_bytes(program, REGION_OUTPUT));
    run.regions[REGION_IMAGES] =
        cvy_fixed_place(worker, SIDE_DEVICE, REGION_IMAGES, first_image * worker->image_bytes);
    run.regions[REGION_SAMPLES] =
        cvy_fixed_place(worker, SIDE_DEVICE, REGION_SAMPLES, first_image * SAMPLE_VALUE_BYTES);
    run.regions[REGION_SCORES] =
        cvy_fixed_place(worker, SIDE_DEVICE, REGION_SCORES, first_image * score_bytes(worker));
    transfer_port(worker, list, &run, REGION_INPUT);
    cvy_emit(list, run);
    transfer_port(worker, list, &run, REGION_OUTPUT);
    return run;
}

/* `run` is the chunk's forward instruction, whose bindings carry over as far as backward reads them. */
static void emit_backward(StepBuilder *step, Instruction run, bool is_last) {
    const Program *program = run.program;
    const Strategy *strategy = cvy_strategy(step->worker->setup->request.strategy);
    run.label = "backward";
    run.begin = program->backward_begin;
    run.end = program->call_count;
    if (!program->is_joint)
        run.regions[REGION_WORK] = cvy_new_buffer(step->list, program->work_bytes[PHASE_BACKWARD]);
    for (int port = REGION_INPUT; port <= REGION_OUTPUT; port++)
        if (!program->backward_reads[port - REGION_INPUT])
            run.regions[port] = (Place){0};
    for (int port = REGION_OUTPUT_GRAD; port <= REGION_INPUT_GRAD; port++)
        run.regions[port] = cvy_new_buffer(step->list, port_bytes(program, port));

    transfer_port(step->worker, step->list, &run, REGION_OUTPUT_GRAD);
    if (is_last && strategy->overlap)
        strategy->overlap(step, run);
    else
        cvy_emit(step->list, run);
    transfer_port(step->worker, step->list, &run, REGION_INPUT_GRAD);
}

void cvy_list_training(StepBuilder *step) {
    const WorkerPlan *worker = step->worker;
    const PlanRequest *request = &worker->setup->request;
    const Strategy *strategy = cvy_strategy(request->strategy);
    Instruction *forwards = calloc((size_t)request->chunks, sizeof *forwards);
    if (!forwards) {
        step->list->out_of_memory = true;
        return;
    }
    cross_pipeline(worker, step->list, REGION_SAMPLES, cvy_sample_bytes(request, SAMPLE_FED_COUNT));
    cvy_update_clear(step);
    for (int index = 0; index < 2 * request->chunks; index++) {
        Turn turn = cvy_schedule_turn(request->schedule, worker->stage->index, request->stages,
                                      request->chunks, index);
        if (turn.phase == PHASE_FORWARD)
            forwards[turn.chunk] =
                emit_forward(worker, step->list,
                             cvy_stage_training_program(worker->setup, worker->stage, index), turn.chunk);
        else if (forwards[turn.chunk].program)
            emit_backward(step, forwards[turn.chunk], index == 2 * request->chunks - 1);
    }
    free(forwards);
    cvy_update_pool_statistics(step);
    strategy->reduce(step);
    cvy_update_apply(step);
    if (strategy->spread)
        strategy->spread(step);
}

void cvy_list_evaluation(const WorkerPlan *worker, InstructionList *list) {
    for (int chunk = 0; chunk < worker->setup->request.chunks; chunk++)
        emit_forward(worker, list, cvy_stage_evaluation_program(worker->setup, worker->stage, chunk), chunk);
    cross_pipeline(worker, list, REGION_SCORES, worker->setup->request.batch * score_bytes(worker));
}

void cvy_list_broadcast(const WorkerPlan *worker, InstructionList *list) {
    const StateTable *state = &worker->stage->state;
    cvy_emit_collective(worker, list, COMM_BROADCAST, REGION_WEIGHTS, (Interval){0, state->weight_count}, 0);
    cvy_emit_collective(worker, list, COMM_BROADCAST, REGION_RUNNING,
                        (Interval){0, 2 * state->statistic_channels}, 0);
    cvy_emit_wait(list, "broadcast weights");
    if (worker->update_side == SIDE_HOST)
        cvy_emit_copy(worker, list, SIDE_HOST, REGION_WEIGHTS, worker->applied);
}
