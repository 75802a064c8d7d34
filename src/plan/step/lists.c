#include "plan/step/lists.h"

#include "plan/step/emit.h"
#include "plan/step/strategy.h"
#include "plan/step/turns.h"

/* Labels arrive at the first stage and scores at the last, and each is wanted at the other end. */
static void cross_pipeline(const WorkerPlan *worker, InstructionList *list, Region region,
                           int64_t size_bytes) {
    const PlanRequest *request = &worker->setup->request;
    int last = cvy_station_of_stage(request, cvy_stage_count(request) - 1), here = worker->station->index;
    if (last == 0 || (here != 0 && here != last))
        return;
    bool sends = (here == 0) == (region == REGION_SAMPLES);
    cvy_emit_transfer(worker, list, sends ? COMM_SEND : COMM_RECEIVE, last - here, (Turn){.chunk = -1},
                      cvy_fixed_place(worker, SIDE_DEVICE, region, 0), size_bytes);
    cvy_emit_wait(list, sends ? "send" : "receive");
}

void cvy_list_training(StepBuilder *step) {
    const PlanRequest *request = &step->worker->setup->request;
    const Strategy *strategy = cvy_strategy(request->strategy);
    cross_pipeline(step->worker, step->list, REGION_SAMPLES, cvy_sample_bytes(request, SAMPLE_FED_COUNT));
    cvy_update_clear(step);
    cvy_update_cast_filters(step);
    cvy_emit_turns(step->worker, step->list, step);
    cvy_update_pool_statistics(step);
    strategy->reduce(step);
    cvy_update_apply(step);
    if (strategy->spread)
        strategy->spread(step);
}

void cvy_list_evaluation(const WorkerPlan *worker, InstructionList *list) {
    const PlanRequest *request = &worker->setup->request;
    cvy_emit_turns(worker, list, NULL);
    cross_pipeline(worker, list, REGION_SCORES, request->batch * cvy_row_bytes(request, REGION_SCORES));
}

void cvy_list_broadcast(const WorkerPlan *worker, InstructionList *list) {
    const StateTable *state = &worker->station->state;
    cvy_emit_collective(worker, list, COMM_BROADCAST, REGION_WEIGHTS, (Interval){0, state->weight_count}, 0);
    cvy_emit_collective(worker, list, COMM_BROADCAST, REGION_RUNNING,
                        (Interval){0, 2 * state->statistic_channels}, 0);
    cvy_emit_wait(list, "broadcast weights");
    if (worker->update_side == SIDE_HOST)
        cvy_emit_copy(worker, list, SIDE_HOST, REGION_WEIGHTS, worker->applied);
}
