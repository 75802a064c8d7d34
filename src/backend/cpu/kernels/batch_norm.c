/* The pieces of batch normalization that are not epilogue stages. */
#include "backend/cpu/kernels/call.h"

/* One vector of channels, in all the tables of a node. */
typedef struct {
    const VectorCall *call;
    int64_t channel;
    VecMask mask;
} Column;

VEC_INLINE Vec get(Column at, Role role, int row) {
    return vec_load_f32(table_row(view_of(at.call, role), row) + at.channel, at.mask);
}

VEC_INLINE void put(Column at, Role role, int row, Vec value) {
    vec_store_f32(table_row(view_of(at.call, role), row) + at.channel, value, at.mask);
}

VEC_INLINE void add_to(Column at, Role role, int row, Vec value) {
    if (cvy_spec_has(at.call->spec, role))
        put(at, role, row, get(at, role, row) + value);
}

VEC_INLINE Vec inverse_deviation(Column at, Role moments) {
    return 1 / vec_sqrt(get(at, moments, 1) + at.call->spec->attributes.norm.epsilon);
}

static void finalize(Column at) {
    Vec scale = get(at, ROLE_WEIGHT, 0) * inverse_deviation(at, ROLE_X);
    put(at, ROLE_RESULT, 1, vec_fma(-get(at, ROLE_X, 0), scale, get(at, ROLE_BETA, 0)));
    put(at, ROLE_RESULT, 0, scale);
}

static void track(Column at) {
    float added = at.call->spec->attributes.norm.count;
    Vec before = get(at, ROLE_TARGET, 0), share = added / (before + added);
    Vec step = get(at, ROLE_X, 0) - get(at, ROLE_TARGET, 1);
    put(at, ROLE_TARGET, 0, before + added);
    add_to(at, ROLE_TARGET, 1, step * share);
    add_to(at, ROLE_TARGET, 2, get(at, ROLE_X, 1) * added + step * (step * before * share));
}

static void finalize_gradient(Column at) {
    float count = at.call->spec->attributes.norm.count;
    Vec r = inverse_deviation(at, ROLE_BN_MOMENTS), a = get(at, ROLE_WEIGHT, 0) * r;
    Vec plain = get(at, ROLE_X, 0), gamma_gradient = get(at, ROLE_X, 1) * r;
    add_to(at, ROLE_TARGET, 0, gamma_gradient);
    add_to(at, ROLE_TARGET2, 0, plain);
    put(at, ROLE_RESULT, 0, a);
    put(at, ROLE_RESULT, 1, -a * r * (gamma_gradient / count));
    put(at, ROLE_RESULT, 2, -a * (plain / count));
    put(at, ROLE_RESULT, 3, get(at, ROLE_BN_MOMENTS, 0));
}

static void merge(Column at) {
    const NodeSpec *spec = at.call->spec;
    int rows = (int)cvy_spec_pixels(&spec->operands[ROLE_X]);
    Vec joint[2] = {0};
    for (int row = 0; row < rows; row++)
        joint[row % 2] += get(at, ROLE_X, row) * (2 / (float)rows);
    for (int row = 0; row < rows; row += 2) {
        Vec gap = get(at, ROLE_X, row) - joint[0];
        joint[1] += gap * (2 * spec->attributes.norm.factor / (float)rows) * gap;
    }
    for (int row = 0; row < cvy_spec_pixels(&spec->operands[ROLE_RESULT]); row++)
        put(at, ROLE_RESULT, row, joint[row % 2]);
}

static void pool(Column at) {
    float factor = at.call->spec->attributes.norm.factor;
    Vec freedom = vec_relu(get(at, ROLE_X, 0) - 2) + 1;
    put(at, ROLE_RESULT, 0, get(at, ROLE_X, 1) * factor);
    put(at, ROLE_RESULT, 1, get(at, ROLE_X, 2) / freedom * factor);
}

static void commit(Column at) {
    float momentum = at.call->spec->attributes.norm.momentum;
    for (int row = 0; row < 2; row++)
        add_to(at, ROLE_TARGET, row, (get(at, ROLE_X, row) - get(at, ROLE_TARGET, row)) * momentum);
}

static void run_bn_table(void *context, const TeamMember *member) {
    static void (*const rules[OP_KERNEL_COUNT])(Column) = {
        [OP_BN_FINALIZE] = finalize, [OP_BN_TRACK] = track, [OP_BN_GRAD_FINALIZE] = finalize_gradient,
        [OP_BN_MERGE] = merge,       [OP_BN_POOL] = pool,   [OP_BN_COMMIT] = commit};
    const VectorCall *call = context;
    if (call->spec->op == OP_BN_COMMIT && !step_is_finite(call))
        return;
    Range channels = share_of(call->spec->operands[ROLE_X].c, VEC_LANES, member);
    for (int64_t c = channels.begin; c < channels.end; c += VEC_LANES)
        rules[call->spec->op]((Column){call, c, vec_mask(channels.end - c)});
}

typedef struct {
    View gradient, table;
    Epilogue epilogue;
} NormGradient;

VEC_INLINE void apply_gradient(const void *context, Strip at) {
    const NormGradient *views = context;
    Vec values[STRIP], inputs[STRIP];
    strip_load(&views->gradient, at, values);
    strip_load(&views->epilogue.bn_input, at, inputs);
    apply_norm_gradient(&views->table, at, values, inputs);
    apply_epilogue(&views->epilogue, at, values, NULL);
}

static void run_bn_grad_apply(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *x = &call->spec->operands[ROLE_X];
    NormGradient views = {view_of(call, ROLE_X), view_of(call, ROLE_WEIGHT),
                          epilogue_of(call->spec, call->operands)};
    for_each_strip((Strip){.features = HAS(RESULT) | (views.epilogue.features & HAS(ADDEND))},
                   share_of(cvy_spec_pixels(x), 1, member), (Range){0, x->c}, apply_gradient, &views);
    vec_stream_fence();
}

const VectorKernel FAMILY(batch_norm)[] = {
    {OP_BN_FINALIZE, X_TO_RESULT | HAS(WEIGHT) | HAS(BETA), run_bn_table},
    {OP_BN_TRACK, X_TO_TARGET, run_bn_table},
    {OP_BN_GRAD_FINALIZE, X_TO_RESULT | HAS(BN_MOMENTS) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
     run_bn_table},
    {OP_BN_GRAD_APPLY, X_TO_RESULT | HAS(BN_INPUT) | HAS(WEIGHT) | HAS(ADDEND), run_bn_grad_apply, by_pixels},
    {OP_BN_MERGE, X_TO_RESULT, run_bn_table},
    {OP_BN_POOL, X_TO_RESULT, run_bn_table},
    {OP_BN_COMMIT, X_TO_TARGET | HAS(SUMMARY), run_bn_table, by_elements},
    {0}};
