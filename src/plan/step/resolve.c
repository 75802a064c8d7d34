#include "plan/step/resolve.h"

#include "base/sizes.h"
#include "ir/model.h"
#include "ops/op_table.h"
#include "plan/step/strategy.h"

enum { DEFAULT_BUCKET_BYTES = 8 << 20, MAX_BUCKETS = 4096, CHUNKS_PER_STAGE = 4 };

static convoy_status check_stages(const PlanRequest *request, convoy_error *err) {
    const Schedule *schedule = cvy_schedule(request->schedule);
    const char *name = convoy_model_name(request->model);
    int layers = cvy_model_layer_count(request->model), laps = request->virtual_stages;
    if (request->stages < 1 || request->stages > layers)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "%s has %d layers, so it cannot have %d stages; use `stages` 1 to %d", name, layers,
                        request->stages, layers);
    if (laps != schedule->virtual_stages && !schedule->takes_any_virtual_stages)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "`schedule=%s` needs `virtual-stages=%d`, not %d; leave it out, or use `schedule=interleaved`",
            schedule->name, schedule->virtual_stages, laps);
    if (laps < 1 || laps > MAX_VIRTUAL_STAGES)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`virtual-stages=%d` is out of range; use 1 to %d", laps,
                        MAX_VIRTUAL_STAGES);
    int stages = cvy_stage_count(request);
    if (stages > layers)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "`schedule=%s` with %d stages on each of %d workers needs %d layers, but %s has %d; keep the "
            "product of `stages` and `virtual-stages` within %d, or use `schedule=zero-bubble`",
            schedule->name, laps, request->stages, stages, name, layers, layers);
    if (request->balance_count == 0)
        return CONVOY_OK;
    if (request->balance_count != stages && laps > 1)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`balance` lists %d stages, but `schedule=%s` has %d on each of %d workers; give %d "
                        "counts that add up to %d",
                        request->balance_count, schedule->name, laps, request->stages, stages, layers);
    if (request->balance_count != stages)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`balance` lists %d stages but `stages` is %d; give %d counts that add up to %d",
                        request->balance_count, stages, stages, layers);
    int64_t total = 0;
    for (int i = 0; i < request->balance_count; i++) {
        if (request->balance[i] < 1)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "`balance` gives a stage %d layers; give counts of 1 or more that add up to %d",
                            request->balance[i], layers);
        total += request->balance[i];
    }
    if (total != layers)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`balance` adds up to %lld, but %s has %d layers; give counts that add up to %d",
                        (long long)total, name, layers, layers);
    return CONVOY_OK;
}

/* Keeps every later sum of bytes or FLOPs far inside 64 bits. */
static convoy_status check_magnitude(const PlanRequest *request, convoy_error *err) {
    const Graph *graph = &request->model->graph;
    double work = 0;
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Tensor *result = cvy_graph_tensor(graph, graph->nodes.items[i].operands[ROLE_RESULT]);
        const Tensor *filter = cvy_graph_tensor(graph, graph->nodes.items[i].operands[ROLE_WEIGHT]);
        work += (double)cvy_tensor_bytes(result) * (double)(1 + filter->h * filter->w * filter->c);
    }
    if (work * request->batch > 0x1p59)
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY,
                        "a step of %s with `batch=%d` needs more memory than any device has; use a smaller "
                        "`batch` or `image-size`",
                        convoy_model_name(request->model), request->batch);
    return CONVOY_OK;
}

static convoy_status check_counts(const PlanRequest *request, convoy_error *err) {
    if (!request->model->scores)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "the model is unfinished; call convoy_model_finish first");
    if (request->batch < 1 || request->batch > MAX_BATCH)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`batch=%d` is out of range; use 1 to %d", request->batch,
                        MAX_BATCH);
    CVY_TRY(check_stages(request, err));
    if (request->replicas < 1 || request->replicas > MAX_WORKERS / request->stages)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%d replicas are out of range; use 1 to %d",
                        request->replicas, MAX_WORKERS / request->stages);
    int most_chunks = (int)cvy_min(request->batch, MAX_CHUNKS);
    if (request->chunks < 0 || request->chunks > most_chunks)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`chunks=%d` is too many for a batch of %d images; use 1 to %d", request->chunks,
                        request->batch, most_chunks);
    return check_magnitude(request, err);
}

static int actual_chunks(int batch, int chunks) {
    return (int)cvy_ceil_div(batch, cvy_ceil_div(batch, chunks));
}

static bool suits_schedule(const PlanRequest *request, int chunks) {
    return !cvy_schedule(request->schedule)->needs_whole_rounds ||
           actual_chunks(request->batch, chunks) % request->stages == 0;
}

/* The most that are large enough, else the fewest that the schedule takes. */
static int default_chunks(const PlanRequest *request) {
    int chosen =
        request->stages == 1 ? 1 : (int)cvy_min(CHUNKS_PER_STAGE * (int64_t)request->stages, request->batch);
    for (int chunks = chosen; chunks > 0; chunks--) {
        if (!suits_schedule(request, chunks))
            continue;
        chosen = chunks;
        if ((request->batch - 1) % cvy_ceil_div(request->batch, chunks) + 1 >= request->least_chunk_images)
            break;
    }
    return chosen;
}

static convoy_status count_chunks(PlanSetup *setup, convoy_error *err) {
    PlanRequest *request = &setup->request;
    int asked = request->chunks ? request->chunks : default_chunks(request);
    setup->chunk_size = (int)cvy_ceil_div(request->batch, asked);
    request->chunks = actual_chunks(request->batch, asked);
    if (suits_schedule(request, asked))
        return CONVOY_OK;
    int advised = (int)cvy_round_up(asked, request->stages);
    return CVY_FAIL(
        err, CONVOY_ERROR_USAGE,
        "`schedule=%s` needs a multiple of %d chunks, one for each worker, but a batch of %d makes %d; use "
        "`chunks=%d` with a `batch` such as %d, or another schedule",
        cvy_schedule(request->schedule)->name, request->stages, request->batch, request->chunks, advised,
        (int)cvy_round_up(request->batch, advised));
}

convoy_status cvy_setup_create(const PlanRequest *request, PlanSetup *setup, convoy_error *err) {
    *setup = (PlanSetup){*request};
    PlanRequest *resolved = &setup->request;
    const Strategy *strategy = cvy_strategy(request->strategy);
    if (!request->virtual_stages)
        resolved->virtual_stages = cvy_schedule(request->schedule)->virtual_stages;
    CVY_TRY(check_counts(resolved, err));
    CVY_TRY(count_chunks(setup, err));

    resolved->scope = request->scope == SCOPE_AUTO ? SCOPE_LAYER : request->scope;
    resolved->sync_bn &= request->replicas > 1;
    resolved->dtype = request->dtype ? request->dtype : DTYPE_F32;
    resolved->image_dtype = request->image_dtype ? request->image_dtype : DTYPE_U8;
    for (int c = 0; c < 3; c++)
        resolved->std[c] = request->std[c] != 0 ? request->std[c] : 1;
    resolved->bn_momentum = request->bn_momentum != 0 ? request->bn_momentum : 0.1f;
    /* Tiny buckets, or Horovod's "no fusion", would make the list as long as the model. */
    resolved->bucket_bytes =
        cvy_max(request->bucket_bytes ? request->bucket_bytes : DEFAULT_BUCKET_BYTES,
                convoy_model_parameters(request->model) * (int64_t)sizeof(float) / MAX_BUCKETS);
    resolved->shares_whole_tensors = strategy->shares_whole_tensors;
    if (!request->trains)
        resolved->recompute = RECOMPUTE_NEVER;
    if (!request->trains || !strategy->can_compress || request->replicas == 1)
        resolved->compression = DTYPE_NONE;
    resolved->host_parameters &=
        request->trains && strategy->can_update_on_host && !request->backend->ops->uses_host_memory;
    if (request->trains)
        CVY_TRY(cvy_timetable_create(resolved, true, &setup->training, err));
    return request->evaluates ? cvy_timetable_create(resolved, false, &setup->evaluation, err) : CONVOY_OK;
}

void cvy_setup_release(PlanSetup *setup) {
    cvy_timetable_release(&setup->training);
    cvy_timetable_release(&setup->evaluation);
}
