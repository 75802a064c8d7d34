#include "backend/cuda/support.h"

#include "base/sizes.h"

enum {
    SCRATCH_ALIGNMENT = 256,
    CUDNN_ALIGNMENT = 16,
    SMALLEST_ALLOWANCE = 256 << 10,
    LARGEST_ALLOWANCE = 32 << 20
};

static int64_t dense_bytes(const TensorSpec *tensor) {
    return cvy_spec_pixels(tensor) * tensor->c * cvy_dtype_bytes(tensor->dtype);
}

static bool has_prologue(const NodeSpec *spec) {
    return cvy_spec_has(spec, ROLE_X_COEF) || spec->stages.x_activation;
}

static bool has_sums(const NodeSpec *spec) {
    return cvy_spec_has(spec, ROLE_MOMENTS) || cvy_spec_has(spec, ROLE_GRAD_SUMS);
}

bool cvy_cuda_changes_values(const NodeSpec *spec) {
    return cvy_spec_has(spec, ROLE_COEF) || cvy_spec_has(spec, ROLE_ADDEND) ||
           cvy_spec_has(spec, ROLE_GATE) || spec->stages.activation;
}

bool cvy_cuda_has_epilogue(const NodeSpec *spec) {
    return cvy_cuda_changes_values(spec) || has_sums(spec);
}

bool cvy_cuda_is_vectorized(const TensorSpec *tensor) {
    return tensor->alignment_bytes >= QUAD * cvy_dtype_bytes(tensor->dtype) &&
           (tensor->pixel_stride % QUAD == 0 || cvy_spec_pixels(tensor) == 1);
}

Tiling cvy_cuda_tiling(const NodeSpec *spec, const TensorSpec *input) {
    static const Role maps[] = {ROLE_ADDEND, ROLE_GATE, ROLE_BN_INPUT, ROLE_RESULT};
    int64_t channels = spec->operands[cvy_spec_has(spec, ROLE_RESULT) ? ROLE_RESULT : ROLE_X].c;
    bool vectorized = channels % QUAD == 0 && cvy_cuda_is_vectorized(input);
    for (int i = 0; i < CVY_COUNT_OF(maps); i++)
        if (cvy_spec_has(spec, maps[i]) && !cvy_cuda_is_vectorized(&spec->operands[maps[i]]))
            vectorized = false;

    Tiling tiling = {cvy_spec_pixels(input), channels, .width = vectorized ? QUAD : 1, .lanes = 1};
    int64_t columns = channels / tiling.width;
    /* A warp's width, unless there are too few pixels to fill the block. */
    while (tiling.lanes < cvy_min(columns, BLOCK_THREADS) &&
           (tiling.lanes < 32 || BLOCK_THREADS / tiling.lanes > tiling.pixels))
        tiling.lanes *= 2;
    tiling.channel_blocks = (int32_t)cvy_ceil_div(columns, tiling.lanes);
    int64_t wanted = cvy_ceil_div(tiling.pixels, 8 * (BLOCK_THREADS / tiling.lanes));
    tiling.pixel_blocks = (int32_t)cvy_max(1, cvy_min(wanted, MAX_BLOCKS / tiling.channel_blocks));
    return tiling;
}

static int64_t tally_bytes(const NodeSpec *spec, const TensorSpec *input) {
    Tiling tiling = cvy_cuda_tiling(spec, input);
    return tiling.pixel_blocks * tiling.channels * TALLY_FLOATS * (int64_t)sizeof(float);
}

int cvy_cuda_sum_blocks(const TensorSpec *tensor) {
    return (int)cvy_min(MAX_BLOCKS, cvy_ceil_div(cvy_spec_pixels(tensor) * tensor->c, 16 * BLOCK_THREADS));
}

/* Whether the same padding on both sides gives this output. */
static bool is_symmetric(int64_t in, int64_t out, int64_t window, int64_t stride, int64_t pad) {
    return pad >= 0 && pad < window && in + 2 * pad >= window && (in + 2 * pad - window) / stride + 1 == out;
}

static TensorSpec dense_spec(int64_t dtype, int64_t n, int64_t h, int64_t w, int64_t c) {
    return (TensorSpec){(int32_t)dtype, 64, n, h, w, c, c};
}

static bool serves_as(const TensorSpec *operand, const TensorSpec *wanted) {
    return operand->dtype == wanted->dtype && operand->alignment_bytes >= CUDNN_ALIGNMENT &&
           operand->n == wanted->n && operand->c == wanted->c && operand->pixel_stride == wanted->c;
}

static void assign_roles(const NodeSpec *spec, ConvLayout *layout) {
    bool forward = spec->op == OP_CONV, data = spec->op == OP_CONV_DATA_GRAD;
    layout->computed = forward ? CONV_FEATURES : data ? CONV_IMAGE : CONV_FILTER;
    layout->tensors[CONV_IMAGE].role = data ? ROLE_RESULT : ROLE_X;
    layout->tensors[CONV_FILTER].role = forward || data ? ROLE_WEIGHT : ROLE_TARGET;
    layout->tensors[CONV_FEATURES].role = forward ? ROLE_RESULT : data ? ROLE_X : ROLE_DY;
}

static void pose_problem(const NodeSpec *spec, bool tf32, ConvLayout *layout) {
    const TensorSpec *image = &spec->operands[layout->tensors[CONV_IMAGE].role];
    const TensorSpec *features = &spec->operands[layout->tensors[CONV_FEATURES].role];
    const Window *window = &spec->attributes.window;
    /* Tensor cores take 16 bytes of channels at a time. */
    int64_t multiple = image->dtype != DTYPE_F32 ? 8 : tf32 ? 4 : 1;
    ConvProblem *problem = &layout->problem;
    *problem = (ConvProblem){.op = spec->op,
                             .dtype = image->dtype,
                             .n = image->n,
                             .h = image->h,
                             .w = image->w,
                             .c = cvy_round_up(image->c, multiple),
                             .k = cvy_round_up(features->c, multiple),
                             .r = window->height,
                             .s = window->width,
                             .p = features->h,
                             .q = features->w,
                             .stride = window->stride_y,
                             .pad_rows = window->pad_top,
                             .pad_columns = window->pad_left};
    layout->is_reframed =
        !is_symmetric(problem->h, problem->p, problem->r, problem->stride, window->pad_top) ||
        !is_symmetric(problem->w, problem->q, problem->s, problem->stride, window->pad_left);
    if (layout->is_reframed) {
        problem->h = (problem->p - 1) * problem->stride + problem->r;
        problem->w = (problem->q - 1) * problem->stride + problem->s;
        problem->pad_rows = problem->pad_columns = 0;
    }
    layout->tensors[CONV_IMAGE].spec =
        dense_spec(problem->dtype, problem->n, problem->h, problem->w, problem->c);
    layout->tensors[CONV_FILTER].spec =
        dense_spec(problem->dtype, problem->k, problem->r, problem->s, problem->c);
    layout->tensors[CONV_FEATURES].spec =
        dense_spec(problem->dtype, problem->n, problem->p, problem->q, problem->k);
}

ConvLayout cvy_cuda_conv_layout(const NodeSpec *spec, bool tf32) {
    ConvLayout layout = {0};
    assign_roles(spec, &layout);
    pose_problem(spec, tf32, &layout);

    int64_t total_bytes = 0;
    for (int i = 0; i < CONV_TENSOR_COUNT; i++) {
        Role role = layout.tensors[i].role;
        int64_t size_bytes = cvy_round_up(dense_bytes(&layout.tensors[i].spec), SCRATCH_ALIGNMENT);
        total_bytes += size_bytes;
        /* The result may be the addend's memory, which cuDNN would overwrite. */
        layout.tensors[i].is_staged = !serves_as(&spec->operands[role], &layout.tensors[i].spec) ||
                                      (i == CONV_IMAGE && layout.is_reframed) ||
                                      (role == ROLE_RESULT && cvy_spec_has(spec, ROLE_ADDEND));
        layout.tensors[i].offset_bytes = layout.workspace_offset_bytes;
        if (layout.tensors[i].is_staged)
            layout.workspace_offset_bytes += size_bytes;
    }
    /* Room for an engine to transpose all three tensors, and to split the sums of small ones. */
    layout.problem.workspace_bytes =
        total_bytes + cvy_min(8 * total_bytes + SMALLEST_ALLOWANCE, LARGEST_ALLOWANCE);
    layout.problem.accumulates = layout.computed == CONV_FILTER && !layout.tensors[CONV_FILTER].is_staged;
    /* The epilogue's partial sums take the workspace over. */
    int64_t tallies = has_sums(spec) ? tally_bytes(spec, &layout.tensors[layout.computed].spec) : 0;
    layout.scratch_bytes = layout.workspace_offset_bytes + cvy_max(layout.problem.workspace_bytes, tallies);
    return layout;
}

static KernelInfo query_convolution(const NodeSpec *spec, bool tf32) {
    ConvLayout layout = cvy_cuda_conv_layout(spec, tf32);
    /* A prologue is free where the image is copied anyway. Elsewhere it would cost a pass each time. */
    bool declined = (has_prologue(spec) && !layout.tensors[CONV_IMAGE].is_staged) ||
                    (layout.computed == CONV_IMAGE && layout.is_reframed && cvy_cuda_has_epilogue(spec));
    return (KernelInfo){!declined, layout.scratch_bytes, "cudnn"};
}

#define X_TO_RESULT (HAS(X) | HAS(RESULT))
#define X_TO_TARGET (HAS(X) | HAS(TARGET))
#define ACTIVATIONS ACTIVATION_BIT(ACTIVATION_RELU)
#define PROLOGUE (HAS(X_COEF) | FEATURE_X_ACTIVATION | ACTIVATIONS)
#define EPILOGUE                                                                                             \
    (HAS(COEF) | HAS(ADDEND) | HAS(ADDEND_COEF) | FEATURE_ACTIVATION | HAS(GATE) | HAS(GATE_COEF) |          \
     FEATURE_GATE_FIRST | HAS(MOMENTS) | HAS(GRAD_SUMS) | HAS(BN_INPUT) | HAS(BN_MOMENTS) | ACTIVATIONS)

static const Features taken[OP_KERNEL_COUNT] = {
    [OP_MAP] = X_TO_RESULT | EPILOGUE,
    [OP_NORMALIZE_IMAGE] = X_TO_RESULT,
    [OP_CONV] = X_TO_RESULT | HAS(WEIGHT) | PROLOGUE | EPILOGUE,
    [OP_CONV_DATA_GRAD] = X_TO_RESULT | HAS(WEIGHT) | EPILOGUE,
    [OP_CONV_WEIGHT_GRAD] = X_TO_TARGET | HAS(DY) | PROLOGUE,
    [OP_MAX_POOL] = X_TO_RESULT | HAS(ARGMAX) | PROLOGUE,
    [OP_MAX_POOL_GRAD] = X_TO_RESULT | HAS(INDICES),
    [OP_AVG_POOL] = X_TO_RESULT | PROLOGUE,
    [OP_AVG_POOL_GRAD] = X_TO_RESULT,
    [OP_BIAS] = X_TO_RESULT | HAS(WEIGHT),
    [OP_BIAS_GRAD] = X_TO_TARGET,
    [OP_BN_FINALIZE] = X_TO_RESULT | HAS(WEIGHT) | HAS(BETA),
    [OP_BN_TRACK] = X_TO_TARGET,
    [OP_BN_GRAD_FINALIZE] = X_TO_RESULT | HAS(BN_MOMENTS) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
    [OP_BN_GRAD_APPLY] = X_TO_RESULT | HAS(BN_INPUT) | HAS(WEIGHT),
    [OP_BN_POOL] = X_TO_RESULT,
    [OP_BN_COMMIT] = X_TO_TARGET | HAS(SUMMARY),
    [OP_LOSS] = X_TO_TARGET | HAS(INDICES),
    [OP_LOSS_GRAD] = X_TO_RESULT | HAS(INDICES) | HAS(CONTROL),
    [OP_ZERO] = HAS(RESULT),
    [OP_SUM_SQUARES] = X_TO_TARGET | HAS(CONTROL),
    [OP_OPTIMIZER] = X_TO_TARGET | HAS(CONTROL) | HAS(SUMMARY) | HAS(TARGET2) | HAS(TARGET3)};

KernelInfo cvy_cuda_query(const NodeSpec *spec, bool tf32) {
    const TensorSpec *x = &spec->operands[ROLE_X];
    if (spec->op >= OP_KERNEL_COUNT || !cvy_spec_fits(spec, taken[spec->op]) ||
        (cvy_spec_has(spec, ROLE_MOMENTS) && cvy_spec_has(spec, ROLE_GRAD_SUMS)))
        return (KernelInfo){0};
    switch (spec->op) {
    case OP_CONV:
    case OP_CONV_DATA_GRAD:
    case OP_CONV_WEIGHT_GRAD:
        return query_convolution(spec, tf32);
    case OP_MAP:
        return (KernelInfo){true, has_sums(spec) ? tally_bytes(spec, x) : 0,
                            cvy_cuda_has_epilogue(spec) ? "map" : "copy"};
    case OP_BIAS:
    case OP_BN_GRAD_APPLY:
        return (KernelInfo){true, 0, "map"};
    case OP_BIAS_GRAD:
        return (KernelInfo){true, tally_bytes(spec, x), "map"};
    case OP_NORMALIZE_IMAGE:
        return (KernelInfo){true, 0, "copy"};
    case OP_MAX_POOL:
    case OP_MAX_POOL_GRAD:
    case OP_AVG_POOL:
    case OP_AVG_POOL_GRAD:
        return (KernelInfo){true, 0, "pool"};
    case OP_LOSS:
        return (KernelInfo){true, 2 * x->n * (int64_t)sizeof(float), "loss"};
    case OP_LOSS_GRAD:
        return (KernelInfo){true, 0, "loss"};
    case OP_SUM_SQUARES:
        return (KernelInfo){x->pixel_stride == x->c, cvy_cuda_sum_blocks(x) * (int64_t)sizeof(float),
                            "update"};
    case OP_OPTIMIZER:
        return (KernelInfo){x->pixel_stride == x->c, 0, "update"};
    case OP_ZERO:
        return (KernelInfo){true, 0, "memset"};
    default:
        return (KernelInfo){true, 0, "norm"};
    }
}
