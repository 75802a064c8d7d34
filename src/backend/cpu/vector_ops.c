#include "backend/cpu/vector_ops.h"

/* Below this many elements, a thread takes longer to start than to work. */
enum { ELEMENTS_PER_THREAD = 12288 };

#define X_TO_RESULT (HAS(X) | HAS(RESULT))
#define X_TO_TARGET (HAS(X) | HAS(TARGET))

static const Features taken[OP_KERNEL_COUNT] = {
    [OP_MAP] = X_TO_RESULT | CPU_EPILOGUE,
    [OP_NORMALIZE_IMAGE] = X_TO_RESULT,
    [OP_MAX_POOL] = X_TO_RESULT | HAS(ARGMAX) | CPU_PROLOGUE,
    [OP_MAX_POOL_GRAD] = X_TO_RESULT | HAS(INDICES) | CPU_EPILOGUE,
    [OP_AVG_POOL] = X_TO_RESULT | CPU_PROLOGUE | CPU_EPILOGUE,
    [OP_AVG_POOL_GRAD] = X_TO_RESULT | CPU_EPILOGUE,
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

static bool is_dense(const TensorSpec *tensor) {
    return tensor->pixel_stride == tensor->c || cvy_spec_pixels(tensor) <= 1;
}

bool cvy_vector_is_flat(const NodeSpec *spec) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        bool is_map = role == ROLE_X || role == ROLE_ADDEND || role == ROLE_GATE || role == ROLE_RESULT;
        if (cvy_spec_has(spec, role) && (!is_map || !is_dense(&spec->operands[role])))
            return false;
    }
    return true;
}

static bool is_pool(int32_t op) {
    return op == OP_MAX_POOL || op == OP_MAX_POOL_GRAD || op == OP_AVG_POOL || op == OP_AVG_POOL_GRAD;
}

/* The most threads that can each be given some work. */
static int64_t piece_count(const NodeSpec *spec) {
    const TensorSpec *extent = cvy_vector_extent(spec);
    switch (spec->op) {
    case OP_MAP:
        return cvy_vector_is_flat(spec) ? INT64_MAX : cvy_spec_pixels(extent);
    case OP_BIAS:
    case OP_BN_GRAD_APPLY:
        return cvy_spec_pixels(extent);
    case OP_NORMALIZE_IMAGE:
    case OP_ZERO:
    case OP_SUM_SQUARES:
    case OP_OPTIMIZER:
        return INT64_MAX;
    default:
        return is_pool(spec->op) ? extent->n * extent->h : 1;
    }
}

VectorPlan cvy_vector_plan(const NodeSpec *spec, int team_size) {
    const TensorSpec *x = &spec->operands[ROLE_X], *extent = cvy_vector_extent(spec);
    int64_t elements = cvy_max(cvy_spec_pixels(x), cvy_spec_pixels(extent)) * extent->c;
    int64_t threads = cvy_min(cvy_min(team_size, piece_count(spec)), elements / ELEMENTS_PER_THREAD);
    VectorPlan plan = {(int)cvy_max(threads, 1), cvy_round_up(extent->c, ROW_MULTIPLE), 0};
    if (spec->op == OP_SUM_SQUARES)
        plan = (VectorPlan){plan.threads, ROW_MULTIPLE, 1};
    else if (is_pool(spec->op))
        plan.rows = SUM_ROWS + STRIP + (spec->op == OP_AVG_POOL || spec->op == OP_AVG_POOL_GRAD ? x->w : 0);
    else if (cvy_spec_has(spec, ROLE_MOMENTS) || cvy_spec_has(spec, ROLE_GRAD_SUMS))
        plan.rows = SUM_ROWS;
    return plan;
}

KernelInfo cvy_vector_query(const NodeSpec *spec, int team_size) {
    VectorPlan plan = cvy_vector_plan(spec, team_size);
    return (KernelInfo){.supported = cvy_spec_fits(spec, taken[spec->op]) &&
                                     (spec->op != OP_NORMALIZE_IMAGE || cvy_vector_is_flat(spec)),
                        .scratch_bytes = plan.threads * plan.rows * plan.row_floats * (int64_t)sizeof(float),
                        .kernel = "vector"};
}
