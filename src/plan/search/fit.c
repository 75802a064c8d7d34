#include "plan/search/fit.h"

#include "base/sizes.h"

static int64_t range_count(Interval range) {
    return range.end - range.begin;
}

StationLayers cvy_station_layers(const PlanRequest *request, const int *cuts, int station) {
    StationLayers layers = {0};
    for (int stage = 0; stage < cvy_stage_count(request); stage++)
        if (cvy_station_of_stage(request, stage) == station) {
            layers.stages[layers.stage_count++] = (Interval){cuts[stage], cuts[stage + 1]};
            layers.deferred_begin = cuts[stage + 1];
        }
    layers.recomputed_end = (int)layers.stages[0].begin;
    return layers;
}

convoy_status cvy_station_largest_worker(const PlanSetup *setup, const Station *station, WorkerPlan **out,
                                         convoy_error *err) {
    int largest = 0;
    for (int replica = 1; replica < setup->request.replicas; replica++)
        if (range_count(cvy_state_share(&station->state, replica)) >
            range_count(cvy_state_share(&station->state, largest)))
            largest = replica;
    return cvy_worker_plan_create(setup, station, largest, setup->request.backend, out, err);
}

StageReport cvy_worker_report(const WorkerPlan *worker) {
    const PlanRequest *request = &worker->setup->request;
    const StateTable *state = &worker->station->state;
    const StationLayers *layers = &worker->station->layers;
    StageReport report = {(int)layers->stages[0].begin, .parameters = state->parameters};
    for (const Interval *stage = layers->stages; stage < layers->stages + layers->stage_count; stage++) {
        report.layer_count += (int)range_count(*stage);
        report.recomputed_layers +=
            (int)cvy_max(0, cvy_min(stage->end, layers->recomputed_end) - stage->begin);
    }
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
        for (int32_t call = run->begin; call < run->end; call++) {
            const KernelInfo *info =
                &run->program->signatures.items[run->program->calls[call].signature].info;
            report.launches += info->launches;
            report.traffic_bytes += info->traffic_bytes;
        }
        if (run->chunk < 0 || !run->program || run->begin > 0) /* count each chunk at its forward */
            continue;
        report.flops += run->program->flops;
        report.recomputed_flops += run->program->recomputed_flops;
    }
    return report;
}

convoy_status cvy_station_measure(const PlanSetup *setup, int index, StationLayers layers, StationFit *fit,
                                  convoy_error *err) {
    Station station;
    WorkerPlan *worker = NULL;
    convoy_status status = cvy_station_create(setup, index, &layers, &station, err);
    if (status == CONVOY_OK)
        status = cvy_station_largest_worker(setup, &station, &worker, err);
    if (status == CONVOY_OK)
        *fit = (StationFit){layers, cvy_worker_report(worker)};
    cvy_worker_plan_destroy(worker);
    cvy_station_release(&station);
    return status;
}

convoy_status cvy_station_fit(const PlanSetup *setup, int index, StationLayers layers, int64_t limit_bytes,
                              StationFit *fit, convoy_error *err) {
    RecomputeMode mode = setup->request.recompute;
    int none = (int)layers.stages[0].begin, all = (int)layers.stages[layers.stage_count - 1].end;
    if (mode != RECOMPUTE_AUTO)
        layers.recomputed_end = mode == RECOMPUTE_NEVER ? none : all;
    CVY_TRY(cvy_station_measure(setup, index, layers, fit, err));
    int too_few = layers.recomputed_end;
    if (mode != RECOMPUTE_AUTO || limit_bytes == 0 || cvy_stage_bytes(&fit->report) <= limit_bytes ||
        too_few == all)
        return CONVOY_OK;

    layers.recomputed_end = all;
    CVY_TRY(cvy_station_measure(setup, index, layers, fit, err));
    while (cvy_stage_bytes(&fit->report) <= limit_bytes && fit->layers.recomputed_end - too_few > 1) {
        StationFit trial;
        layers.recomputed_end = (too_few + fit->layers.recomputed_end) / 2;
        CVY_TRY(cvy_station_measure(setup, index, layers, &trial, err));
        if (cvy_stage_bytes(&trial.report) <= limit_bytes)
            *fit = trial;
        else
            too_few = layers.recomputed_end;
    }
    return CONVOY_OK;
}

convoy_status cvy_station_defer(const PlanSetup *setup, int index, int64_t limit_bytes, StationFit *fit,
                                convoy_error *err) {
    StationLayers layers = fit->layers;
    int too_early = (int)layers.stages[0].begin - 1;
    for (layers.deferred_begin = too_early + 1; fit->layers.deferred_begin - too_early > 1;
         layers.deferred_begin = (too_early + fit->layers.deferred_begin) / 2) {
        StationFit trial;
        CVY_TRY(cvy_station_measure(setup, index, layers, &trial, err));
        if (cvy_stage_bytes(&trial.report) <= limit_bytes)
            *fit = trial;
        else
            too_early = layers.deferred_begin;
    }
    return CONVOY_OK;
}
