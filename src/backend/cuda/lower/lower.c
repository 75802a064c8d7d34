/* A row for each op: its kernel, the features that it takes, and the rule that makes its launches. */
#include "backend/cuda/lower/lower.h"

#include "backend/cuda/lower/lowering.h"
#include "base/sizes.h"

static bool averages_whole_images(const NodeSpec *spec, Role input, Role output) {
    const Window *window = &spec->attributes.window;
    const TensorSpec *image = &spec->operands[input], *mean = &spec->operands[output];
    bool covers_image =
        window->pooling == POOLING_ADAPTIVE || (window->height == image->h && window->width == image->w &&
                                                window->pad_top == 0 && window->pad_left == 0);
    return covers_image && mean->h * mean->w == 1;
}

static bool lower_average(Lowering *lowering, Launch *launch) {
    bool is_global = averages_whole_images(&launch->spec, ROLE_X, ROLE_RESULT) &&
                     !(cvy_spec_features(&launch->spec) & EPILOGUE_STAGES);
    return is_global ? cvy_lower_image_sums(lowering, launch) : cvy_lower_pass(lowering, launch);
}

static bool lower_average_grad(Lowering *lowering, Launch *launch) {
    if (averages_whole_images(&launch->spec, cvy_spec_extent(&launch->spec), ROLE_X))
        launch->name = "spread";
    return cvy_lower_pass(lowering, launch);
}

/* A thread for each channel. */
static bool lower_table(Lowering *lowering, Launch *launch) {
    const TensorSpec *table =
        &launch->spec.operands[cvy_spec_has(&launch->spec, ROLE_X) ? ROLE_X : ROLE_RESULT];
    launch->tiling = (Tiling){cvy_spec_pixels(table), table->c};
    launch->blocks[0] = cvy_cuda_blocks_for(table->c);
    cvy_lowering_emit(lowering, launch);
    return true;
}

static bool flatten_x(Launch *launch) {
    TensorSpec *x = &launch->spec.operands[ROLE_X];
    bool is_dense = x->pixel_stride == x->c;
    x->c = x->pixel_stride = cvy_spec_pixels(x) * x->c;
    x->n = x->h = x->w = 1;
    return is_dense;
}

static bool lower_flat(Lowering *lowering, Launch *launch) {
    return flatten_x(launch) && lower_table(lowering, launch);
}

/* Each block leaves one partial for each of the first `runs` elements of TARGET. */
static bool lower_partials(Lowering *lowering, Launch *launch, int64_t blocks, int runs) {
    launch->blocks[0] = blocks;
    launch->partials_bytes = runs * blocks * (int64_t)sizeof(float);
    Launch adding = {LAUNCH_KERNEL, "add_partials", .partials_bytes = launch->partials_bytes,
                     .tiling = {.pixel_blocks = (int32_t)blocks}, .blocks = {runs}};
    cvy_launch_bind(&adding, ROLE_TARGET, launch, ROLE_TARGET);
    cvy_lowering_emit(lowering, launch);
    cvy_lowering_emit(lowering, &adding);
    return true;
}

static bool lower_loss(Lowering *lowering, Launch *launch) {
    return lower_partials(lowering, launch, launch->spec.operands[ROLE_X].n, 2);
}

static bool lower_loss_grad(Lowering *lowering, Launch *launch) {
    launch->blocks[0] = launch->spec.operands[ROLE_X].n;
    cvy_lowering_emit(lowering, launch);
    return true;
}

static bool lower_squares(Lowering *lowering, Launch *launch) {
    if (!flatten_x(launch))
        return false;
    int64_t count = launch->tiling.channels = launch->spec.operands[ROLE_X].c;
    return lower_partials(lowering, launch, cvy_min(MAX_BLOCKS, cvy_ceil_div(count, 16 * BLOCK_THREADS)), 1);
}

static bool lower_zero(Lowering *lowering, Launch *launch) {
    launch->kind = LAUNCH_MEMSET;
    cvy_lowering_emit(lowering, launch);
    return true;
}

#define TO_RESULT (HAS(X) | HAS(RESULT))
#define TO_TARGET (HAS(X) | HAS(TARGET))
#define PROLOGUE (PROLOGUE_STAGES | CUDA_ACTIVATIONS)
#define EPILOGUE (EPILOGUE_STAGES | CUDA_ACTIVATIONS)
#define FILTERS (FEATURE_GROUPS | FEATURE_DILATION | FEATURE_TWO_STRIDES)
#define AVERAGES (FEATURE_TWO_STRIDES | FEATURE_COUNTS_PADDING | FEATURE_ADAPTIVE)

static const struct {
    const char *kernel;
    Features taken;
    LoweringRule *lower;
} rows[OP_KERNEL_COUNT] = {
    [OP_MAP] = {"map", TO_RESULT | PROLOGUE | EPILOGUE, cvy_lower_pass},
    [OP_NORMALIZE_IMAGE] = {"image", TO_RESULT, cvy_lower_pass},
    [OP_CONV] = {"cudnn", TO_RESULT | HAS(WEIGHT) | FILTERS | PROLOGUE | EPILOGUE, cvy_lower_convolution},
    [OP_CONV_DATA_GRAD] = {"cudnn", TO_RESULT | HAS(WEIGHT) | FILTERS | EPILOGUE, cvy_lower_convolution},
    [OP_CONV_WEIGHT_GRAD] = {"cudnn", TO_TARGET | HAS(DY) | FILTERS | PROLOGUE, cvy_lower_convolution},
    [OP_MAX_POOL] = {"max_pool", TO_RESULT | HAS(ARGMAX) | FEATURE_TWO_STRIDES | PROLOGUE, cvy_lower_pass},
    [OP_MAX_POOL_GRAD] = {"max_pool_grad", TO_RESULT | HAS(INDICES) | FEATURE_TWO_STRIDES | EPILOGUE,
                          cvy_lower_pass},
    [OP_AVG_POOL] = {"avg_pool", TO_RESULT | AVERAGES | PROLOGUE | EPILOGUE, lower_average},
    [OP_AVG_POOL_GRAD] = {"avg_pool_grad", TO_RESULT | AVERAGES | EPILOGUE, lower_average_grad},
    [OP_BIAS] = {"bias", TO_RESULT | HAS(WEIGHT), cvy_lower_pass},
    [OP_DROPOUT] = {"dropout", TO_RESULT | HAS(INDICES), cvy_lower_pass},
    [OP_BIAS_GRAD] = {"map", TO_TARGET, cvy_lower_pass},
    [OP_COEF] = {"coef", HAS(WEIGHT) | HAS(BETA) | HAS(RESULT), lower_table},
    [OP_SCALE_GRAD] = {"map", TO_RESULT | HAS(DY) | HAS(TARGET) | PROLOGUE, cvy_lower_scale_grad},
    [OP_LAYER_NORM] = {"layer_norm", TO_RESULT | HAS(WEIGHT) | HAS(BETA), cvy_lower_layer_norm},
    [OP_LAYER_NORM_GRAD] = {"layer_norm", TO_RESULT | HAS(DY) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
                            cvy_lower_layer_norm},
    [OP_TRANSPOSE] = {"transpose", TO_RESULT, cvy_lower_pass},
    [OP_BN_FINALIZE] = {"bn_finalize", TO_RESULT | HAS(WEIGHT) | HAS(BETA), lower_table},
    [OP_BN_TRACK] = {"bn_track", TO_TARGET, lower_table},
    [OP_BN_GRAD_FINALIZE] = {"bn_grad_finalize",
                             TO_RESULT | HAS(BN_MOMENTS) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
                             lower_table},
    [OP_BN_GRAD_APPLY] = {"bn_grad_apply",
                          TO_RESULT | HAS(BN_INPUT) | HAS(WEIGHT) | HAS(ADDEND) | OTHER_NORM_SUMS,
                          cvy_lower_pass},
    [OP_BN_MERGE] = {"bn_merge", TO_RESULT, lower_table},
    [OP_BN_POOL] = {"bn_pool", TO_RESULT, lower_table},
    [OP_BN_COMMIT] = {"bn_commit", TO_TARGET | HAS(SUMMARY), lower_table},
    [OP_LOSS] = {"loss", TO_TARGET | LOSS_TARGETS, lower_loss},
    [OP_LOSS_GRAD] = {"loss_grad", TO_RESULT | LOSS_TARGETS | HAS(CONTROL), lower_loss_grad},
    [OP_ZERO] = {"memset", HAS(RESULT), lower_zero},
    [OP_SUM_SQUARES] = {"squares", TO_TARGET | HAS(CONTROL), lower_squares},
    [OP_OPTIMIZER] = {"optimizer", TO_TARGET | HAS(CONTROL) | HAS(SUMMARY) | HAS(TARGET2) | HAS(TARGET3),
                      lower_flat},
};

KernelInfo cvy_cuda_lower(const NodeSpec *spec, const BackendConfig *settings, LaunchVisitor *visit,
                          void *user) {
    /* A pass takes one kind of sums. */
    Features sums = cvy_spec_features(spec) & SUM_STAGES;
    Features table = sums && cvy_spec_has(spec, ROLE_TABLE) ? NORM_TABLE : 0;
    if (spec->op >= OP_KERNEL_COUNT || !cvy_spec_fits(spec, rows[spec->op].taken | table) ||
        sums & (sums - 1))
        return (KernelInfo){0};
    Lowering lowering = {settings, visit, user, .info = {.supported = true}};
    Launch launch = {LAUNCH_KERNEL, rows[spec->op].kernel, .spec = *spec};
    for (int role = 0; role < ROLE_COUNT; role++)
        launch.sources[role].role = role;
    lowering.node = launch;
    cvy_launch_keep(&launch, ~table);
    if (!rows[spec->op].lower(&lowering, &launch) || !lowering.info.supported)
        return (KernelInfo){0};
    if (lowering.has_fused_engine) { /* which may lose its trial */
        BackendConfig unfused = *settings;
        unfused.no_fused_engines = true;
        lowering.info.scratch_bytes =
            cvy_max(lowering.info.scratch_bytes, cvy_cuda_lower(spec, &unfused, NULL, NULL).scratch_bytes);
    }
    return lowering.info;
}
