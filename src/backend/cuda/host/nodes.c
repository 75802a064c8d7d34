#include "backend/cuda/host/nodes.h"

#include <string.h>

View cvy_cuda_view(const TensorSpec *tensor, void *data) {
    return (View){data,
                  tensor->pixel_stride,
                  tensor->c,
                  (int32_t)tensor->n,
                  (int32_t)tensor->h,
                  (int32_t)tensor->w,
                  tensor->dtype,
                  cvy_cuda_is_vectorized(tensor)};
}

static void *address(const NodeCall *call, Role role) {
    return cvy_spec_has(call->spec, role) ? call->operands[role] : NULL;
}

View cvy_cuda_operand(const NodeCall *call, Role role) {
    return cvy_cuda_view(&call->spec->operands[role], address(call, role));
}

Affine cvy_cuda_affine(const NodeCall *call, Role role) {
    const float *table = address(call, role);
    return (Affine){table, table ? table + call->spec->operands[role].pixel_stride : NULL};
}

/* A dense operand as one pixel. */
static View flattened(const NodeCall *call, Role role) {
    TensorSpec tensor = call->spec->operands[role];
    tensor.c = tensor.pixel_stride = cvy_spec_pixels(&tensor) * tensor.c;
    tensor.n = tensor.h = tensor.w = 1;
    return cvy_cuda_view(&tensor, address(call, role));
}

MapArgs cvy_cuda_epilogue(const NodeCall *call, const TensorSpec *values, void *data) {
    const NodeSpec *spec = call->spec;
    bool takes_moments = cvy_spec_has(spec, ROLE_MOMENTS);
    return (MapArgs){
        .tiling = cvy_cuda_tiling(spec, values),
        .x = cvy_cuda_view(values, data),
        .addend = cvy_cuda_operand(call, ROLE_ADDEND),
        .gate = cvy_cuda_operand(call, ROLE_GATE),
        .bn_input = cvy_cuda_operand(call, ROLE_BN_INPUT),
        .result = cvy_cuda_operand(call, ROLE_RESULT),
        .coef = cvy_cuda_affine(call, ROLE_COEF),
        .addend_coef = cvy_cuda_affine(call, ROLE_ADDEND_COEF),
        .gate_coef = cvy_cuda_affine(call, ROLE_GATE_COEF),
        .bn_mean = address(call, ROLE_BN_MOMENTS),
        .relu = spec->stages.activation,
        .gate_first = spec->stages.gate_first,
        .sums = takes_moments                        ? SUMS_MOMENTS
                : cvy_spec_has(spec, ROLE_GRAD_SUMS) ? SUMS_GRADIENT
                                                     : SUMS_NONE,
        .tallies = call->scratch,
        .totals = cvy_cuda_operand(call, takes_moments ? ROLE_MOMENTS : ROLE_GRAD_SUMS),
    };
}

static cudaError_t launch_map(const NodeCall *call) {
    MapArgs args = cvy_cuda_epilogue(call, &call->spec->operands[ROLE_X], call->operands[ROLE_X]);
    if (call->spec->op == OP_BIAS)
        args.coef.shift = address(call, ROLE_WEIGHT);
    if (call->spec->op == OP_BIAS_GRAD) {
        args.sums = SUMS_ADD_TO_TOTAL;
        args.totals = cvy_cuda_operand(call, ROLE_TARGET);
    }
    return cvy_launch_map(&args, call->stream);
}

static cudaError_t launch_copy(const NodeCall *call) {
    const Attributes *attributes = &call->spec->attributes;
    CopyArgs args = {cvy_cuda_operand(call, ROLE_X), cvy_cuda_operand(call, ROLE_RESULT),
                     .is_image = call->spec->op == OP_NORMALIZE_IMAGE};
    if (args.is_image) {
        memcpy(args.image_scale, attributes->image.scale, sizeof attributes->image.scale);
        memcpy(args.image_shift, attributes->image.shift, sizeof attributes->image.shift);
    }
    /* The two may group the same pixels differently. */
    args.from.n = args.to.n;
    args.from.h = args.to.h;
    args.from.w = args.to.w;
    return cvy_launch_copy(&args, call->stream);
}

static cudaError_t launch_norm_grad(const NodeCall *call) {
    NormGradArgs args = {cvy_cuda_tiling(call->spec, &call->spec->operands[ROLE_X]),
                         cvy_cuda_operand(call, ROLE_X), cvy_cuda_operand(call, ROLE_BN_INPUT),
                         cvy_cuda_operand(call, ROLE_WEIGHT), cvy_cuda_operand(call, ROLE_RESULT)};
    return cvy_launch_norm_grad(&args, call->stream);
}

static cudaError_t launch_pool(const NodeCall *call) {
    const NodeSpec *spec = call->spec;
    PoolArgs args = {
        .op = spec->op,
        .window = spec->attributes.window,
        .x = cvy_cuda_operand(call, ROLE_X),
        .argmax = cvy_cuda_operand(call, spec->op == OP_MAX_POOL ? ROLE_ARGMAX : ROLE_INDICES),
        .result = cvy_cuda_operand(call, ROLE_RESULT),
        .coef = cvy_cuda_affine(call, ROLE_X_COEF),
        .relu = spec->stages.x_activation,
    };
    return cvy_launch_pool(&args, call->stream);
}

static cudaError_t launch_norm(const NodeCall *call) {
    const Attributes *attributes = &call->spec->attributes;
    NormArgs args = {
        .op = call->spec->op,
        .x = cvy_cuda_operand(call, ROLE_X),
        .moments = cvy_cuda_operand(call, ROLE_BN_MOMENTS),
        .result = cvy_cuda_operand(call, ROLE_RESULT),
        .target = cvy_cuda_operand(call, ROLE_TARGET),
        .target2 = cvy_cuda_operand(call, ROLE_TARGET2),
        .gamma = address(call, ROLE_WEIGHT),
        .beta = address(call, ROLE_BETA),
        .summary = address(call, ROLE_SUMMARY),
        .epsilon = attributes->norm.epsilon,
        .momentum = attributes->norm.momentum,
        .count = attributes->norm.count,
        .factor = attributes->norm.factor,
    };
    return cvy_launch_norm(&args, call->stream);
}

static cudaError_t launch_loss(const NodeCall *call) {
    const TensorSpec *labels = &call->spec->operands[ROLE_INDICES];
    LossArgs args = {
        .scores = cvy_cuda_operand(call, ROLE_X),
        .gradient = cvy_cuda_operand(call, ROLE_RESULT),
        .labels = address(call, ROLE_INDICES),
        .label_stride = labels->c == 1 ? labels->pixel_stride : 1,
        .smoothing = call->spec->attributes.label_smoothing,
        .control = address(call, ROLE_CONTROL),
        .partials = call->scratch,
        .summary = address(call, ROLE_TARGET),
    };
    return cvy_launch_loss(&args, call->stream);
}

static cudaError_t launch_squares(const NodeCall *call) {
    SquaresArgs args = {flattened(call, ROLE_X), address(call, ROLE_CONTROL),
                        cvy_cuda_sum_blocks(&call->spec->operands[ROLE_X]), call->scratch,
                        address(call, ROLE_TARGET)};
    return cvy_launch_squares(&args, call->stream);
}

static cudaError_t launch_optimizer(const NodeCall *call) {
    OptimizerArgs args = {
        .rule = call->spec->attributes.optimizer,
        .count = flattened(call, ROLE_X).c,
        .gradients = address(call, ROLE_X),
        .control = address(call, ROLE_CONTROL),
        .summary = address(call, ROLE_SUMMARY),
        .weights = address(call, ROLE_TARGET),
        .first_state = address(call, ROLE_TARGET2),
        .second_state = address(call, ROLE_TARGET3),
    };
    return cvy_launch_optimizer(&args, call->stream);
}

static cudaError_t launch_zero(const NodeCall *call) {
    View result = flattened(call, ROLE_RESULT);
    return cudaMemsetAsync(result.data, 0, (size_t)(result.c * cvy_dtype_bytes(result.dtype)), call->stream);
}

cudaError_t cvy_cuda_launch_node(const NodeCall *call) {
    /* A grid cannot be empty. */
    const TensorSpec *first = &call->spec->operands[call->spec->op == OP_ZERO ? ROLE_RESULT : ROLE_X];
    if (cvy_spec_pixels(first) * first->c == 0)
        return cudaSuccess;
    switch (call->spec->op) {
    case OP_MAP:
        return cvy_cuda_has_epilogue(call->spec) ? launch_map(call) : launch_copy(call);
    case OP_NORMALIZE_IMAGE:
        return launch_copy(call);
    case OP_BIAS:
    case OP_BIAS_GRAD:
        return launch_map(call);
    case OP_BN_GRAD_APPLY:
        return launch_norm_grad(call);
    case OP_MAX_POOL:
    case OP_MAX_POOL_GRAD:
    case OP_AVG_POOL:
    case OP_AVG_POOL_GRAD:
        return launch_pool(call);
    case OP_BN_FINALIZE:
    case OP_BN_TRACK:
    case OP_BN_GRAD_FINALIZE:
    case OP_BN_POOL:
    case OP_BN_COMMIT:
        return launch_norm(call);
    case OP_LOSS:
    case OP_LOSS_GRAD:
        return launch_loss(call);
    case OP_SUM_SQUARES:
        return launch_squares(call);
    case OP_OPTIMIZER:
        return launch_optimizer(call);
    case OP_ZERO:
        return launch_zero(call);
    default:
        return cudaErrorInvalidValue;
    }
}
