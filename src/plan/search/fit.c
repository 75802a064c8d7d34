#include "plan/search/fit.h"

#include "base/sizes.h"

static int64_t range_count(Interval range) {
    return range.end - range.begin;
}

convoy_status cvy_stage_largest_worker(const PlanSetup *setup, const Stage *stage, WorkerPlan **out,
                                       convoy_error *err) {
    int largest = 0;
    for (int replica = 1; replica < setup->request.replicas; replica++)
        if (range_count(cvy_state_share(&stage->state, replica)) >
            range_count(cvy_state_share(&stage->state, largest)))
            largest = replica;
    return cvy_worker_plan_create(setup, stage, largest, setup->request.backend, out, err);
}

StageReport cvy_worker_report(const WorkerPlan *worker) {
    const PlanRequest *request = &worker->setup->request;
    const StateTable *state = &worker->stage->state;
    StageLayers layers = worker->stage->layers;
    StageReport report = {layers.first_layer, layers.end_layer - layers.first_layer, layers.recomputed_layers,
                          state->parameters};
    int64_t optimized = worker->update_side == SIDE_DEVICE
                            ? cvy_min(range_count(worker->applied), state->trained_parameters)
                            : 0;
    report.model_bytes =
        (state->parameters + state->trained_parameters + cvy_divided_slot_count(request) * optimized) *
        (int64_t)sizeof(float);
    report.activation_bytes = worker->arenas[SIDE_DEVICE].size_bytes - report.model_bytes;
    report.host_bytes = worker->arenas[SIDE_HOST].size_bytes +
                        (request->backend->ops->uses_host_memory ? 0 : worker->input_bytes);

    const InstructionList *list = &worker->lists[request->trains ? LIST_TRAIN : LIST_EVALUATE];
    for (int64_t i = 0; i < list->instructions.count; i++) {
        const Instruction *run = &list->instructions.items[i];
        if (run->chunk < 0 || run->begin > 0) /* count each chunk at its forward */
            continue;
        report.flops += run->program->flops[PHASE_FORWARD] + run->program->flops[PHASE_BACKWARD];
        report.recomputed_flops += run->program->recomputed_flops;
    }
    return report;
}

convoy_status cvy_stage_measure(const PlanSetup *setup, int index, StageLayers layers, StageFit *fit,
                                convoy_error *err) {
    Stage stage;
    WorkerPlan *worker;
    CVY_TRY(cvy_stage_create(setup, index, layers, &stage, err));
    convoy_status status = cvy_stage_largest_worker(setup, &stage, &worker, err);
    if (status == CONVOY_OK)
        *fit = (StageFit){layers, cvy_worker_report(worker)};
    cvy_worker_plan_destroy(worker);
    cvy_stage_release(&stage);
    return status;
}

convoy_status cvy_stage_fit(const PlanSetup *setup, int index, StageLayers layers, int64_t limit_bytes,
                            StageFit *fit, convoy_error *err) {
    RecomputeMode mode = setup->request.recompute;
    int all = layers.end_layer - layers.first_layer;
    if (mode != RECOMPUTE_AUTO)
        layers.recomputed_layers = mode == RECOMPUTE_NEVER ? 0 : all;
    CVY_TRY(cvy_stage_measure(setup, index, layers, fit, err));
    int too_few = layers.recomputed_layers;
    if (mode != RECOMPUTE_AUTO || limit_bytes == 0 || cvy_stage_bytes(&fit->report) <= limit_bytes ||
        too_few == all)
        return CONVOY_OK;

    layers.recomputed_layers = all;
    CVY_TRY(cvy_stage_measure(setup, index, layers, fit, err));
    while (cvy_stage_bytes(&fit->report) <= limit_bytes && fit->layers.recomputed_layers - too_few > 1) {
        StageFit trial;
        layers.recomputed_layers = (too_few + fit->layers.recomputed_layers) / 2;
        CVY_TRY(cvy_stage_measure(setup, index, layers, &trial, err));
        if (cvy_stage_bytes(&trial.report) <= limit_bytes)
            *fit = trial;
        else
            too_few = layers.recomputed_layers;
    }
    return CONVOY_OK;
}
