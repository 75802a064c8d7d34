/* Passes over feature maps: the choice between a tuned kernel and the plain one, and the tiling. */
#include <string.h>

#include "backend/cuda/kernels/tuned.h"
#include "backend/cuda/lower/lowering.h"
#include "base/sizes.h"

#define MAP_ROW(name, anchor, pattern) {name, name "-tuned", pattern, PLAIN_MAPS},
#define POOL_ROW(name, anchor, pattern) {name, name "-tuned", pattern, PLAIN_POOLS},

static const struct {
    const char *plain, *name;
    Features pattern;
    unsigned family;
} tuned[] = {TUNED_KERNELS(MAP_ROW, POOL_ROW)};

static bool suits_tuned_kernels(const Launch *launch, int64_t channels) {
    static const Role maps[] = {ROLE_X,        ROLE_DY,      ROLE_ADDEND,  ROLE_GATE,
                                ROLE_BN_INPUT, ROLE_X_SCALE, ROLE_SCALE,   ROLE_ADDEND_SCALE,
                                ROLE_RESULT,   ROLE_ARGMAX,  ROLE_INDICES, ROLE_X_OTHER};
    int32_t dtype = launch->spec.operands[ROLE_X].dtype;
    bool suits = channels % TUNED_WIDTH == 0 && (dtype == DTYPE_BF16 || dtype == DTYPE_F16);
    for (int i = 0; i < CVY_COUNT_OF(maps); i++) {
        const TensorSpec *map = &launch->spec.operands[maps[i]];
        bool holds_taps = maps[i] == ROLE_ARGMAX || maps[i] == ROLE_INDICES;
        suits &= map->dtype == DTYPE_NONE ||
                 (map->dtype == (holds_taps ? DTYPE_U8 : dtype) && map->alignment_bytes >= TUNED_BYTES &&
                  map->pixel_stride % TUNED_WIDTH == 0);
    }
    return suits;
}

/* Gives the channels of one access. */
static int tune(const Lowering *lowering, Launch *launch, int64_t channels) {
    Features features = cvy_spec_features(&launch->spec) & ~(FEATURE_TWO_STRIDES | FEATURE_ADAPTIVE);
    for (int i = 0; i < CVY_COUNT_OF(tuned) && !launch->pattern; i++) {
        if (features == (tuned[i].pattern & (features | ~CUDA_ACTIVATIONS)) &&
            (!GATES_BY_BN_INPUT(features) || launch->spec.stages.gate_is_bn_input) &&
            !(lowering->settings->plain_kernels & tuned[i].family) &&
            strcmp(launch->name, tuned[i].plain) == 0 && suits_tuned_kernels(launch, channels)) {
            launch->name = tuned[i].name;
            launch->pattern = tuned[i].pattern;
        }
    }
    return launch->pattern ? TUNED_WIDTH : QUAD;
}

/* `stacked` is how many pixels the rows of one block can share. */
static Tiling tiling_of(const TensorSpec *map, int width, int64_t stacked) {
    Tiling tiling = {cvy_spec_pixels(map), map->c, (int32_t)(map->h * map->w),
                     (int32_t)map->w,      width,  .lanes = 1};
    int64_t columns = cvy_ceil_div(map->c, width);
    /* A warp's width, unless there are too few pixels to fill the block. */
    while (tiling.lanes < cvy_min(columns, BLOCK_THREADS) &&
           (tiling.lanes < 32 || BLOCK_THREADS / tiling.lanes > stacked))
        tiling.lanes *= 2;
    tiling.channel_blocks = tiling.pixels ? (int32_t)cvy_ceil_div(columns, tiling.lanes) : 0;
    int64_t wanted = cvy_ceil_div(tiling.pixels, 8 * (BLOCK_THREADS / tiling.lanes));
    tiling.pixel_blocks =
        (int32_t)cvy_max(1, cvy_min(wanted, MAX_BLOCKS / cvy_max(tiling.channel_blocks, 1)));
    return tiling;
}

Launch cvy_lower_totals(const Lowering *lowering, const Launch *summing) {
    const NodeSpec *spec = &summing->spec;
    const TensorSpec *map = &spec->operands[cvy_spec_extent(spec)];
    Launch totals = {LAUNCH_KERNEL, "totals", .tiling = {cvy_spec_pixels(map), map->c},
                     .blocks = {cvy_ceil_div(map->c, TOTAL_LANES)}};
    cvy_launch_bind(&totals, ROLE_RESULT, summing,
                    cvy_spec_has(spec, ROLE_MOMENTS) ? ROLE_MOMENTS : ROLE_GRAD_SUMS);
    cvy_launch_bind(&totals, ROLE_TARGET, summing, ROLE_TARGET);
    cvy_launch_bind(&totals, ROLE_TARGET2, summing, ROLE_TARGET2);
    totals.sums = cvy_spec_has(spec, ROLE_MOMENTS)  ? SUMS_MOMENTS
                  : cvy_spec_features(&totals.spec) ? SUMS_PRODUCTS
                                                    : SUMS_NONE;
    const Launch *node = &lowering->node;
    if (totals.sums != SUMS_NONE && cvy_spec_has(&node->spec, ROLE_TABLE)) {
        for (int role = 0; role < ROLE_COUNT; role++)
            if (ROLE_BIT(role) & (NORM_TABLE | HAS(BN_MOMENTS)))
                cvy_launch_bind(&totals, role, node, role);
        totals.spec.stages.norm_epsilon = node->spec.stages.norm_epsilon;
    }
    return totals;
}

bool cvy_lower_pass(Lowering *lowering, Launch *launch) {
    const TensorSpec *map = &launch->spec.operands[cvy_spec_extent(&launch->spec)];
    Launch totals = cvy_lower_totals(lowering, launch);
    totals.tiling = tiling_of(map, tune(lowering, launch, map->c), cvy_spec_pixels(map));
    if (totals.sums != SUMS_NONE)
        totals.partials_bytes = totals.tiling.pixel_blocks * map->c * TALLY_FLOATS * (int64_t)sizeof(float);
    lowering->info.supported &= launch->pattern || !cvy_spec_has(&launch->spec, ROLE_BITS);
    launch->sums = totals.sums;
    launch->tiling = totals.tiling;
    launch->partials_bytes = totals.partials_bytes;
    launch->blocks[0] = totals.tiling.channel_blocks;
    launch->blocks[1] = totals.tiling.pixel_blocks;
    cvy_lowering_emit(lowering, launch);
    if (totals.sums != SUMS_NONE)
        cvy_lowering_emit(lowering, &totals);
    return true;
}

bool cvy_lower_image_sums(Lowering *lowering, Launch *launch) {
    const TensorSpec *x = &launch->spec.operands[ROLE_X];
    launch->name = "image_sums";
    launch->tiling = tiling_of(x, tune(lowering, launch, x->c), x->h * x->w);
    launch->blocks[0] = x->n * launch->tiling.channel_blocks;
    cvy_lowering_emit(lowering, launch);
    return true;
}

bool cvy_lower_scale_grad(Lowering *lowering, Launch *launch) {
    if (cvy_spec_has(&launch->spec, ROLE_RESULT))
        return !cvy_spec_has(&launch->spec, ROLE_TARGET) && cvy_lower_image_sums(lowering, launch);
    cvy_launch_bind(launch, ROLE_BN_INPUT, launch, ROLE_DY);
    cvy_launch_bind(launch, ROLE_TARGET2, launch, ROLE_TARGET);
    cvy_launch_keep(launch, ~(HAS(DY) | HAS(TARGET)));
    return cvy_lower_pass(lowering, launch);
}

bool cvy_lower_layer_norm(Lowering *lowering, Launch *launch) {
    const TensorSpec *x = &launch->spec.operands[ROLE_X];
    TensorSpec *facts = &launch->spec.operands[ROLE_SUMMARY];
    *facts = (TensorSpec){DTYPE_F32, 64, x->n, x->h, x->w, QUAD, QUAD};
    launch->sources[ROLE_SUMMARY] = (OperandSource){IN_SCRATCH};
    lowering->staged_bytes = cvy_spec_dense_bytes(facts);

    Launch sums = *launch;
    sums.name = "pixel_sums";
    cvy_launch_keep(&sums,
                    HAS(X) | HAS(SUMMARY) | (cvy_spec_has(&sums.spec, ROLE_DY) ? HAS(DY) | HAS(WEIGHT) : 0));
    sums.tiling = (Tiling){cvy_spec_pixels(x), x->c, .width = tune(lowering, &sums, x->c), .lanes = 1};
    while (sums.tiling.lanes < 32 && 4 * sums.tiling.lanes * sums.tiling.width < x->c)
        sums.tiling.lanes *= 2;
    sums.blocks[0] = cvy_ceil_div(sums.tiling.pixels, BLOCK_THREADS / sums.tiling.lanes);
    cvy_lowering_emit(lowering, &sums);

    /* A pass adds its plain sum to TARGET, and here that is beta's gradient. */
    const Launch node = *launch;
    cvy_launch_bind(launch, ROLE_TARGET, &node, ROLE_TARGET2);
    cvy_launch_bind(launch, ROLE_TARGET2, &node, ROLE_TARGET);
    return cvy_lower_pass(lowering, launch);
}
