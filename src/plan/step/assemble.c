#include "plan/step/assemble.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "plan/step/emit.h"
#include "plan/step/lists.h"
#include "plan/step/strategy.h"

convoy_status cvy_host_backend_open(bool plan_only, Backend **out, convoy_error *err) {
    const BackendOps *ops;
    CVY_TRY(cvy_backend_find("cpu", &ops, err));
    return ops->open(&(BackendConfig){.plan_only = plan_only, .dtype = DTYPE_F32, .threads = 1}, out, err);
}

static void reserve_bytes(Arena *arena, Region region, int64_t size_bytes) {
    arena->bases[region] = arena->size_bytes;
    arena->size_bytes += cvy_round_up(size_bytes, BUFFER_ALIGNMENT);
}

static void reserve_floats(Arena *arena, Region region, Interval range) {
    reserve_bytes(arena, region, (range.end - range.begin) * (int64_t)sizeof(float));
    arena->bases[region] -= range.begin * (int64_t)sizeof(float);
}

static void reserve_input(WorkerPlan *worker) {
    const PlanRequest *request = &worker->setup->request;
    Arena *arena = &worker->arenas[SIDE_DEVICE];
    bool is_first = worker->station->index == 0,
         is_end = is_first ||
                  worker->station->index == cvy_station_of_stage(request, cvy_stage_count(request) - 1);
    reserve_bytes(arena, REGION_IMAGES,
                  is_first ? request->batch * cvy_row_bytes(request, REGION_IMAGES) : 0);
    worker->input_bytes = is_first ? arena->size_bytes - arena->bases[REGION_IMAGES] +
                                         cvy_sample_bytes(request, SAMPLE_FED_COUNT)
                                   : 0;
    reserve_bytes(arena, REGION_SAMPLES, cvy_sample_bytes(request, SAMPLE_INPUT_COUNT));
    reserve_bytes(arena, REGION_STAGING, worker->input_bytes);
    int64_t scores = (int64_t)request->batch * convoy_model_classes(request->model);
    reserve_floats(arena, REGION_SCORES, (Interval){0, is_end && request->evaluates ? scores : 0});
}

static void reserve_state(WorkerPlan *worker) {
    const PlanRequest *request = &worker->setup->request;
    const StateTable *state = &worker->station->state;
    Arena *device = &worker->arenas[SIDE_DEVICE], *updating = &worker->arenas[worker->update_side];
    int64_t tracked_channels = state->tracks_statistics ? state->statistic_channels : 0;
    reserve_floats(device, REGION_WEIGHTS, (Interval){0, state->weight_count});
    reserve_floats(device, REGION_GRADIENTS, (Interval){0, state->trained_count});
    reserve_bytes(device, REGION_COMPRESSED,
                  request->compression ? state->trained_count * cvy_dtype_bytes(request->compression) : 0);
    reserve_bytes(device, REGION_FILTERS,
                  request->casts_filters_once ? state->weight_count * cvy_dtype_bytes(request->dtype) : 0);
    reserve_floats(device, REGION_RUNNING, (Interval){0, 2 * state->statistic_channels});
    reserve_floats(device, REGION_TRACKED, (Interval){0, 3 * tracked_channels});
    reserve_floats(device, REGION_POOLED, (Interval){0, 2 * tracked_channels});
    if (cvy_slot_is_kept(request, SLOT_AVERAGE))
        reserve_floats(device, REGION_RUNNING_AVERAGE, (Interval){0, 2 * tracked_channels});
    if (request->class_weights)
        reserve_floats(device, REGION_CLASS_WEIGHTS, (Interval){0, convoy_model_classes(request->model)});
    for (int side = 0; side <= (int)worker->update_side; side++) {
        reserve_floats(&worker->arenas[side], REGION_CONTROL, (Interval){0, CONTROL_REGION_COUNT});
        reserve_floats(&worker->arenas[side], REGION_SUMMARY, (Interval){0, worker->summary_count});
    }
    if (worker->update_side == SIDE_HOST) {
        reserve_floats(updating, REGION_WEIGHTS, worker->applied);
        reserve_floats(updating, REGION_GRADIENTS, worker->applied);
    }
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (cvy_slot_is_divided(slot) && cvy_slot_is_kept(request, slot))
            reserve_floats(updating, REGION_WEIGHTS + slot, worker->applied);
}

static convoy_status plan_training(WorkerPlan *worker, const Backend *backend, convoy_error *err) {
    StepBuilder step = {worker, &worker->lists[LIST_TRAIN]};
    cvy_list_training(&step);
    convoy_status status =
        cvy_program_create(&step.graphs[SIDE_DEVICE], backend, true, &worker->updates[SIDE_DEVICE], err);
    Backend *host = NULL;
    if (status == CONVOY_OK && worker->update_side == SIDE_HOST)
        status = cvy_host_backend_open(true, &host, err);
    if (host) {
        status = cvy_program_create(&step.graphs[SIDE_HOST], host, true, &worker->updates[SIDE_HOST], err);
        host->ops->close(host);
    }
    if (status == CONVOY_OK)
        cvy_update_bind_scratch(&step);
    for (int side = 0; side < SIDE_COUNT; side++)
        cvy_graph_release(&step.graphs[side]);
    return status;
}

/* The lists run one at a time, so their buffers share the space behind the fixed regions. */
static convoy_status plan_lists(WorkerPlan *worker, const Backend *backend, convoy_error *err) {
    for (int kind = 0; kind < LIST_COUNT; kind++)
        if (!CVY_PUSH(worker->lists[kind].buffers, (Buffer){0}))
            return CVY_OUT_OF_MEMORY(err);
    if (worker->setup->request.trains)
        CVY_TRY(plan_training(worker, backend, err));
    if (worker->setup->request.evaluates)
        cvy_list_evaluation(worker, &worker->lists[LIST_EVALUATE]);
    cvy_list_broadcast(worker, &worker->lists[LIST_BROADCAST]);

    Arena *arena = &worker->arenas[SIDE_DEVICE];
    int64_t fixed_bytes = arena->size_bytes;
    for (int kind = 0; kind < LIST_COUNT; kind++) {
        int64_t end = cvy_list_place_buffers(&worker->lists[kind], fixed_bytes);
        if (end < 0)
            return CVY_OUT_OF_MEMORY(err);
        arena->size_bytes = cvy_max(arena->size_bytes, end);
    }
    return CONVOY_OK;
}

convoy_status cvy_worker_plan_create(const PlanSetup *setup, const Station *station, int replica,
                                     const Backend *backend, WorkerPlan **out, convoy_error *err) {
    const PlanRequest *request = &setup->request;
    WorkerPlan *worker = malloc(sizeof *worker);
    *out = NULL;
    if (!worker)
        return CVY_OUT_OF_MEMORY(err);
    *worker = (WorkerPlan){setup,
                           station,
                           replica,
                           {0, station->state.trained_count},
                           request->host_parameters ? SIDE_HOST : SIDE_DEVICE,
                           SUMMARY_COUNT};
    if (cvy_strategy(request->strategy)->updates_own_share)
        worker->applied = cvy_state_share(&station->state, replica);
    if (request->optimizer.kind == OPTIMIZER_LARS)
        worker->summary_count += 2 * (int64_t)cvy_model_variable_count(request->model);
    reserve_state(worker);
    reserve_input(worker);
    convoy_status status = plan_lists(worker, backend, err);
    if (status == CONVOY_OK)
        *out = worker;
    else
        cvy_worker_plan_destroy(worker);
    return status;
}

void cvy_worker_plan_destroy(WorkerPlan *worker) {
    if (!worker)
        return;
    for (int side = 0; side < SIDE_COUNT; side++)
        cvy_program_release(&worker->updates[side]);
    for (int kind = 0; kind < LIST_COUNT; kind++) {
        free(worker->lists[kind].instructions.items);
        free(worker->lists[kind].buffers.items);
    }
    free(worker);
}
