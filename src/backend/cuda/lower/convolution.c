/* A convolution node: copies into scratch whatever cuDNN cannot take as it lies, runs the engine, and moves
 * the outcome to its place through the epilogue. */
#include "backend/cuda/lower/lowering.h"
#include "base/sizes.h"

enum { SMALLEST_ALLOWANCE = 256 << 10, LARGEST_ALLOWANCE = 32 << 20 };

Role cvy_cuda_conv_role(int64_t op, ConvTensor tensor) {
    static const Role roles[][CONV_TENSOR_COUNT] = {[OP_CONV] = {ROLE_X, ROLE_WEIGHT, ROLE_RESULT},
                                                    [OP_CONV_DATA_GRAD] = {ROLE_RESULT, ROLE_WEIGHT, ROLE_X},
                                                    [OP_CONV_WEIGHT_GRAD] = {ROLE_X, ROLE_TARGET, ROLE_DY}};
    return roles[op][tensor];
}

int32_t cvy_cuda_filter_block(const TensorSpec *filter) {
    (void)filter;
    return 1;
}

static TensorSpec dense_spec(int64_t dtype, int64_t n, int64_t h, int64_t w, int64_t c) {
    return (TensorSpec){(int32_t)dtype, 64, n, h, w, c, c};
}

TensorSpec cvy_cuda_conv_tensor(const ConvProblem *p, ConvTensor tensor) {
    return tensor == CONV_IMAGE    ? dense_spec(p->dtype, p->n, p->h, p->w, p->c)
           : tensor == CONV_FILTER ? dense_spec(p->dtype, p->k, p->r, p->s, p->c / p->groups)
                                   : dense_spec(p->dtype, p->n, p->p, p->q, p->k);
}

/* Whether the same padding on both sides gives this output. */
static bool is_symmetric(int64_t in, int64_t out, int64_t reach, int64_t stride, int64_t pad) {
    return pad >= 0 && pad < reach && in + 2 * pad >= reach && (in + 2 * pad - reach) / stride + 1 == out;
}

/* How the image reaches cuDNN: as it is; copied with its padding, which may be negative or lopsided; or
 * folded from space to depth, and the filter with it. */
typedef enum { FRAME_NONE, FRAME_PADDED, FRAME_FOLDED } ImageFraming;

/* A stem's three channels would be padded to eight. Folded, twelve of sixteen are used, at a stride of 1. */
static bool folds(const NodeSpec *spec, int64_t channels, int64_t multiple) {
    const Window *window = &spec->attributes.window;
    return spec->op != OP_CONV_DATA_GRAD && channels <= QUAD && multiple == 8 && window->stride_y == 2 &&
           window->height > 1 && window->width > 1 &&
           !(cvy_spec_features(spec) & (PROLOGUE_STAGES | FEATURE_TWO_STRIDES | FEATURE_DILATION));
}

static ImageFraming pose_problem(const NodeSpec *spec, bool tf32, ConvProblem *problem) {
    const TensorSpec *image = &spec->operands[cvy_cuda_conv_role(spec->op, CONV_IMAGE)];
    const TensorSpec *features = &spec->operands[cvy_cuda_conv_role(spec->op, CONV_FEATURES)];
    const Window *window = &spec->attributes.window;
    /* Tensor cores take 16 bytes of channels at a time. Padding would move the borders between groups. */
    int64_t multiple = window->groups > 1 ? 1 : image->dtype != DTYPE_F32 ? 8 : tf32 ? 4 : 1;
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
                             .groups = window->groups,
                             .stride = {window->stride_y, window->stride_x},
                             .dilation = {window->dilation_y, window->dilation_x},
                             .padding = {window->pad_top, window->pad_left}};
    const bool is_folded = folds(spec, image->c, multiple);
    if (is_folded) {
        problem->c = 4 * QUAD;
        problem->r = cvy_ceil_div(problem->r, 2);
        problem->s = cvy_ceil_div(problem->s, 2);
        problem->stride[0] = problem->stride[1] = 1;
    }
    int64_t rows = (problem->r - 1) * window->dilation_y + 1,
            columns = (problem->s - 1) * window->dilation_x + 1;
    if (!is_folded && is_symmetric(problem->h, problem->p, rows, window->stride_y, window->pad_top) &&
        is_symmetric(problem->w, problem->q, columns, window->stride_x, window->pad_left))
        return FRAME_NONE;
    problem->h = (problem->p - 1) * problem->stride[0] + rows;
    problem->w = (problem->q - 1) * problem->stride[1] + columns;
    problem->padding[0] = problem->padding[1] = 0;
    return is_folded ? FRAME_FOLDED : FRAME_PADDED;
}

static bool serves_as(const TensorSpec *operand, const TensorSpec *wanted) {
    return operand->dtype == wanted->dtype && operand->alignment_bytes >= CUDNN_ALIGNMENT &&
           operand->n == wanted->n && operand->c == wanted->c && operand->pixel_stride == wanted->c;
}

static bool is_staged(const Launch *engine, Role role) {
    return engine->sources[role].role == IN_SCRATCH;
}

/* The launch of cuDNN, with a place in scratch for each tensor that needs one. */
static Launch engine_for(Lowering *lowering, const Launch *node, ImageFraming *framing) {
    const NodeSpec *spec = &node->spec;
    Launch engine = {LAUNCH_CUDNN, "cudnn", .spec = {spec->op, .attributes = spec->attributes}};
    *framing = pose_problem(spec, lowering->settings->tf32, &engine.problem);
    int64_t total_bytes = lowering->staged_bytes = 0;
    for (ConvTensor i = 0; i < CONV_TENSOR_COUNT; i++) {
        Role role = cvy_cuda_conv_role(spec->op, i);
        const TensorSpec wanted = cvy_cuda_conv_tensor(&engine.problem, i);
        int64_t size_bytes = cvy_round_up(cvy_spec_dense_bytes(&wanted), SCRATCH_ALIGNMENT);
        total_bytes += size_bytes;
        cvy_launch_bind(&engine, role, node, role);
        /* The result may be the addend's memory, which cuDNN would overwrite. */
        if (serves_as(&spec->operands[role], &wanted) && !(i == CONV_IMAGE && *framing) &&
            !(role == ROLE_RESULT && cvy_spec_has(spec, ROLE_ADDEND)))
            continue;
        engine.spec.operands[role] = wanted;
        engine.sources[role] = (OperandSource){IN_SCRATCH, lowering->staged_bytes};
        lowering->staged_bytes += size_bytes;
    }
    /* Room for an engine to transpose all three tensors, and to split the sums of small ones. */
    engine.partials_bytes = engine.problem.workspace_bytes =
        total_bytes + cvy_min(8 * total_bytes + SMALLEST_ALLOWANCE, LARGEST_ALLOWANCE);
    engine.problem.accumulates = spec->op == OP_CONV_WEIGHT_GRAD && !is_staged(&engine, ROLE_TARGET);
    return engine;
}

/* A pass with some of the node's stages, moved by `sign` times the node's padding. */
static Launch pass_with(const Launch *node, Features stages, int sign) {
    const Window *window = &node->spec.attributes.window;
    Launch pass = *node;
    cvy_launch_keep(&pass, stages);
    pass.name = "frame";
    pass.spec.op = OP_MAP;
    pass.spec.attributes.window = cvy_window(1, 1, 1, sign * window->pad_top, sign * window->pad_left);
    return pass;
}

static void stage(Lowering *lowering, const Launch *node, const Launch *engine, Role role,
                  ImageFraming framing) {
    bool is_image = role == cvy_cuda_conv_role(node->spec.op, CONV_IMAGE);
    Launch copy = pass_with(node, is_image ? PROLOGUE_STAGES : 0, is_image && framing);
    if (framing == FRAME_FOLDED && role != ROLE_DY)
        copy.name = "fold";
    cvy_launch_bind(&copy, ROLE_X, node, role);
    cvy_launch_bind(&copy, ROLE_RESULT, engine, role);
    cvy_lower_pass(lowering, &copy);
}

static void deliver(Lowering *lowering, const Launch *node, const Launch *engine, Role role,
                    ImageFraming framing) {
    Features stages = cvy_spec_features(&node->spec) & EPILOGUE_STAGES;
    if (!stages && !is_staged(engine, role))
        return;
    bool is_cropped = framing && node->spec.op == OP_CONV_DATA_GRAD;
    /* A result that only the sums see gated is in its place already. */
    const Features changes =
        stages & VALUE_STAGES & ~(stages & FEATURE_STORES_UNGATED ? GATES | HAS(GATE_COEF) : 0);
    const bool stores = is_staged(engine, role) || changes;
    Launch pass = pass_with(node, stores ? stages : stages & ~FEATURE_STORES_UNGATED, -is_cropped);
    cvy_launch_bind(&pass, ROLE_X, engine, role);
    if (role == ROLE_TARGET)
        cvy_launch_bind(&pass, ROLE_ADDEND, node, role);
    if (stores)
        cvy_launch_bind(&pass, ROLE_RESULT, node, role);
    pass.name = is_cropped ? "frame" : framing == FRAME_FOLDED && role == ROLE_TARGET ? "unfold" : "map";
    cvy_lower_pass(lowering, &pass);
}

static bool lower_whole(Lowering *lowering, const Launch *node) {
    ImageFraming framing;
    Launch engine = engine_for(lowering, node, &framing);
    /* A prologue is free where the image is copied anyway. Elsewhere it would cost a pass each time. */
    if (cvy_spec_features(&node->spec) & PROLOGUE_STAGES && !is_staged(&engine, ROLE_X))
        return false;
    Role computed = node->spec.op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_RESULT;
    for (ConvTensor i = 0; i < CONV_TENSOR_COUNT; i++) {
        Role role = cvy_cuda_conv_role(node->spec.op, i);
        if (role != computed && is_staged(&engine, role))
            stage(lowering, node, &engine, role, framing);
    }
    const TensorSpec wanted =
        cvy_cuda_conv_tensor(&engine.problem, node->spec.op == OP_CONV ? CONV_FEATURES : CONV_IMAGE);
    if (serves_as(&node->spec.operands[ROLE_RESULT], &wanted) && (node->spec.op == OP_CONV || !framing) &&
        cvy_lower_fused_engine(lowering, node, &engine))
        return true;
    cvy_lowering_emit(lowering, &engine);
    deliver(lowering, node, &engine, computed, framing);
    return true;
}

/* Past 2^31 elements a weight gradient loses its tensor-core engines, so it is summed over parts of the
 * batch. */
bool cvy_lower_convolution(Lowering *lowering, Launch *launch) {
    static const Role by_image[] = {ROLE_X, ROLE_X_SCALE, ROLE_DY};
    if (launch->spec.op != OP_CONV_WEIGHT_GRAD)
        return lower_whole(lowering, launch);
    ConvProblem whole;
    pose_problem(&launch->spec, lowering->settings->tf32, &whole);
    int64_t most = lowering->settings->most_elements ? lowering->settings->most_elements : INT32_MAX;
    int64_t most_images =
        cvy_max(1, most / cvy_max(whole.h * whole.w * whole.c, whole.p * whole.q * whole.k));
    int64_t images = cvy_ceil_div(whole.n, cvy_ceil_div(whole.n, most_images));
    for (int64_t first = 0; first < whole.n; first += images) {
        Launch part = *launch;
        for (int i = 0; i < CVY_COUNT_OF(by_image); i++) {
            TensorSpec *map = &part.spec.operands[by_image[i]];
            int64_t offset_bytes = first * map->h * map->w * map->pixel_stride * cvy_dtype_bytes(map->dtype);
            part.sources[by_image[i]].offset_bytes = offset_bytes;
            map->n = map->n ? cvy_min(images, whole.n - first) : 0;
            while (map->n && offset_bytes % map->alignment_bytes)
                map->alignment_bytes /= 2;
        }
        if (!lower_whole(lowering, &part))
            return false;
    }
    return true;
}
