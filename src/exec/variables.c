/* Moves variables between PyTorch's order on the host and the workers' flat blocks. */
#include <stdlib.h>

#include "base/random.h"
#include "base/sizes.h"
#include "exec/worker.h"
#include "ir/model.h"
#include "plan/step/strategy.h"

enum { FINGERPRINT_BLOCK_BYTES = 1 << 20, SLAB_FLOATS = 1 << 20 };

typedef struct {
    const Variable *variable;
    const Station *station;
    int32_t filter_block;
    Region region;
    bool is_divided;
    Interval range;  /* in the region's floats */
    int64_t filters; /* that the range holds */
} Location;

static Location locate(const Engine *engine, int index, VariableSlot slot) {
    const Variable *variable = cvy_model_variable(engine->request->model, index);
    const Station *station = engine->config.plan->stations;
    while (!station->state.placements[index].is_held)
        station++;
    const Placement *placement = &station->state.placements[index];
    int64_t begin = placement->offset +
                    (variable->kind == VARIABLE_RUNNING_VARIANCE ? station->state.statistic_channels : 0);
    bool is_parameter = cvy_variable_is_parameter(variable);
    Region of_statistic = slot == SLOT_AVERAGE ? REGION_RUNNING_AVERAGE : REGION_RUNNING;
    return (Location){variable,
                      station,
                      placement->filter_block,
                      is_parameter ? REGION_WEIGHTS + slot : of_statistic,
                      is_parameter && cvy_slot_is_divided(slot),
                      {begin, begin + variable->count},
                      variable->shape[0]};
}

bool cvy_engine_has_slot(const Engine *engine, int variable, VariableSlot slot) {
    if (slot == SLOT_VALUE)
        return true;
    Location at = locate(engine, variable, slot);
    const StateTable *state = &at.station->state;
    bool moves = at.region == REGION_RUNNING_AVERAGE ? state->tracks_statistics
                                                     : state->placements[variable].is_trained;
    return moves && cvy_slot_is_kept(engine->request, slot);
}

bool cvy_engine_holds(const Engine *engine, int variable) {
    int stage = locate(engine, variable, SLOT_VALUE).station->index;
    return stage >= engine->workers[0].stage &&
           stage < engine->workers[0].stage + engine->config.stages_per_rank;
}

/* Copies between PyTorch's order and the stored one, in either direction. */
static void reorder(const Location *at, const float *from, float *to, bool stores) {
    const int64_t *shape = at->variable->shape;
    TensorSpec filter = {.n = at->filters, .h = shape[2], .w = shape[3], .c = shape[1]};
    int64_t taps = filter.h * filter.w;
    for (int64_t first = 0; first < filter.n; first += at->filter_block) {
        int64_t width = cvy_min(at->filter_block, filter.n - first);
        for (int64_t c = 0; c < filter.c; c++)
            for (int64_t tap = 0; tap < taps; tap++) {
                int64_t stored = cvy_filter_index(&filter, at->filter_block, first, 0, tap, c);
                int64_t logical = (first * filter.c + c) * taps + tap;
                for (int64_t k = 0; k < width; k++, stored++, logical += filter.c * taps)
                    to[stores ? stored : logical] = from[stores ? logical : stored];
            }
    }
}

static Interval intersect(Interval a, Interval b) {
    return (Interval){cvy_max(a.begin, b.begin), cvy_min(a.end, b.end)};
}

static convoy_status copy_piece(const Worker *worker, Side side, const Location *at, Interval piece,
                                float *stored, bool writes, convoy_error *err) {
    if (piece.begin >= piece.end)
        return CONVOY_OK;
    void *block = cvy_worker_region(worker, side, at->region, piece.begin * (int64_t)sizeof(float));
    void *host = stored + (piece.begin - at->range.begin);
    return cvy_worker_copy(worker, side, writes ? block : host, writes ? host : block,
                           (piece.end - piece.begin) * (int64_t)sizeof(float), err);
}

static convoy_status write_to_worker(const Worker *worker, const Location *at, float *stored,
                                     convoy_error *err) {
    const WorkerPlan *plan = worker->plan;
    if (at->is_divided || (at->region == REGION_WEIGHTS && plan->update_side == SIDE_HOST))
        CVY_TRY(copy_piece(worker, plan->update_side, at, intersect(at->range, plan->applied), stored, true,
                           err));
    return at->is_divided ? CONVOY_OK : copy_piece(worker, SIDE_DEVICE, at, at->range, stored, true, err);
}

/* `offset` is where the slab begins in the variable's values. */
typedef convoy_status SlabAction(Engine *engine, const Location *slab, int64_t offset, float *stored,
                                 const void *context, convoy_error *err);

/* Whole blocks of filters take the same range in both orders, so a large tensor needs no second copy. */
static convoy_status for_each_slab(Engine *engine, Location whole, SlabAction *action, const void *context,
                                   convoy_error *err) {
    int64_t filter_count = whole.variable->count / whole.filters;
    int64_t most =
        cvy_min(cvy_round_up(cvy_ceil_div(SLAB_FLOATS, filter_count), whole.filter_block), whole.filters);
    float *stored = calloc((size_t)(most * filter_count), sizeof *stored);
    convoy_status status = stored ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    for (int64_t first = 0; first < whole.filters && status == CONVOY_OK; first += most) {
        Location slab = whole;
        slab.filters = cvy_min(most, whole.filters - first);
        slab.range.begin += first * filter_count;
        slab.range.end = slab.range.begin + slab.filters * filter_count;
        status = action(engine, &slab, first * filter_count, stored, context, err);
    }
    free(stored);
    return status;
}

static convoy_status write_slab(Engine *engine, const Location *slab, int64_t offset, float *stored,
                                const void *values, convoy_error *err) {
    reorder(slab, (const float *)values + offset, stored, true);
    for (int i = 0; i < engine->worker_count; i++)
        if (engine->workers[i].stage == slab->station->index)
            CVY_TRY(write_to_worker(&engine->workers[i], slab, stored, err));
    return CONVOY_OK;
}

convoy_status cvy_engine_write(Engine *engine, int variable, VariableSlot slot, const float *values,
                               convoy_error *err) {
    if (!cvy_engine_holds(engine, variable) || !cvy_engine_has_slot(engine, variable, slot))
        return CONVOY_OK;
    return for_each_slab(engine, locate(engine, variable, slot), write_slab, values, err);
}

/* One replica's part goes from its rank to all. */
static convoy_status read_piece(Engine *engine, const Location *at, int replica, Interval piece,
                                float *stored, convoy_error *err) {
    int number = replica * engine->request->stages + at->station->index;
    if (piece.begin >= piece.end)
        return CONVOY_OK;
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++)
        if (worker->number == number)
            CVY_TRY(copy_piece(worker, at->is_divided ? worker->plan->update_side : SIDE_DEVICE, at, piece,
                               stored, false, err));
    return cvy_world_broadcast(engine->config.world, stored + (piece.begin - at->range.begin),
                               (piece.end - piece.begin) * (int64_t)sizeof(float),
                               engine->rank_of_worker[number], err);
}

static convoy_status read_slab(Engine *engine, const Location *slab, int64_t offset, float *stored,
                               const void *values_pointer, convoy_error *err) {
    bool is_value = slab->region == REGION_WEIGHTS || !cvy_variable_is_parameter(slab->variable);
    bool is_divided = !is_value && cvy_strategy(engine->request->strategy)->updates_own_share;
    for (int replica = 0; replica < (is_divided ? engine->request->replicas : 1); replica++) {
        Interval held = is_divided ? cvy_state_share(&slab->station->state, replica) : slab->range;
        CVY_TRY(read_piece(engine, slab, replica, intersect(slab->range, held), stored, err));
    }
    reorder(slab, stored, *(float *const *)values_pointer + offset, false);
    return CONVOY_OK;
}

convoy_status cvy_engine_read(Engine *engine, int variable, VariableSlot slot, float *values,
                              convoy_error *err) {
    Location at = locate(engine, variable, slot);
    if (!cvy_engine_has_slot(engine, variable, slot))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "%s has no gradient or optimizer state here; ask for its value", at.variable->name);
    return for_each_slab(engine, at, read_slab, &values, err);
}

static convoy_status hash_region(Worker *worker, Region region, int64_t count, char *block,
                                 convoy_error *err) {
    int64_t size_bytes = count * (int64_t)sizeof(float);
    for (int64_t offset = 0; offset < size_bytes; offset += FINGERPRINT_BLOCK_BYTES) {
        int64_t length = cvy_min(FINGERPRINT_BLOCK_BYTES, size_bytes - offset);
        CVY_TRY(cvy_worker_copy(worker, SIDE_DEVICE, block,
                                cvy_worker_region(worker, SIDE_DEVICE, region, offset), length, err));
        worker->fingerprint = cvy_hash(worker->fingerprint, block, (size_t)length);
    }
    return CONVOY_OK;
}

static convoy_status take_fingerprint(Worker *worker, convoy_error *err) {
    const StateTable *state = &worker->plan->station->state;
    char *block = malloc(FINGERPRINT_BLOCK_BYTES);
    worker->fingerprint = 0;
    convoy_status status =
        block ? hash_region(worker, REGION_WEIGHTS, state->weight_count, block, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        status = hash_region(worker, REGION_RUNNING, 2 * state->statistic_channels, block, err);
    free(block);
    return status;
}

convoy_status cvy_engine_replicas_agree(Engine *engine, bool *agree, convoy_error *err) {
    CVY_TRY(cvy_workers_run(engine, take_fingerprint, err));
    int stages = engine->request->stages, total = engine->groups[GROUP_ALL].size;
    double *fingerprints = calloc((size_t)total, sizeof *fingerprints);
    if (!fingerprints)
        return CVY_OUT_OF_MEMORY(err);
    for (int i = 0; i < engine->worker_count; i++) /* 52 bits pass through a sum of doubles unchanged */
        fingerprints[engine->workers[i].number] = (double)(engine->workers[i].fingerprint >> 12);
    convoy_status status = cvy_world_sum(engine->config.world, fingerprints, total, err);
    *agree = true;
    for (int number = stages; number < total; number++)
        *agree &= fingerprints[number] == fingerprints[number % stages];
    free(fingerprints);
    return status;
}
