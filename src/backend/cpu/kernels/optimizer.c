/* Norms and updates over flat ranges of fp32. */
#include "backend/cpu/kernels/call.h"

enum { SHARE_UNIT = 64, CHAINS = 4, SQUARES_BLOCK = 4096 };

static Range share_of_elements(const VectorCall *call, const TeamMember *member) {
    return share_of(element_count(&call->spec->operands[ROLE_X]), SHARE_UNIT, member);
}

static float sum_block_of_squares(const float *values, int64_t count, float unscale) {
    Vec sums[CHAINS] = {0};
    for (int64_t first = 0; first < count; first += CHAINS * VEC_LANES) {
        VEC_UNROLL
        for (int chain = 0; chain < CHAINS; chain++) {
            int64_t i = cvy_min(first + chain * VEC_LANES, count);
            __builtin_prefetch(values + i + SQUARES_BLOCK / 2);
            Vec value = vec_load_f32(values + i, vec_mask(count - i)) * unscale;
            sums[chain] = vec_fma(value, value, sums[chain]);
        }
    }
    return vec_sum(sums[0] + sums[1] + (sums[2] + sums[3]));
}

static void run_sum_squares(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const float *values = call->operands[ROLE_X], *control = view_of(call, ROLE_CONTROL).data;
    Range range = share_of_elements(call, member);
    double sum = 0;
    for (int64_t i = range.begin; i < range.end; i += SQUARES_BLOCK)
        sum += sum_block_of_squares(values + i, cvy_min(SQUARES_BLOCK, range.end - i),
                                    control ? control[CONTROL_UNSCALE] : 1);
    *scratch_row(call, member->index, 0) = (float)sum;
    cvy_team_barrier(member);
    if (member->index > 0)
        return;
    for (int thread = 1; thread < member->count; thread++)
        sum += *scratch_row(call, thread, 0);
    *(float *)call->operands[ROLE_TARGET] += sum;
}

typedef struct {
    OptimizerRule rule;
    float gradient_factor, rate, first_bias, second_bias;
    float *state[2]; /* TARGET2 and TARGET3, or NULL */
} Update;

static Update update_of(const VectorCall *call) {
    const float *control = call->operands[ROLE_CONTROL], *summary = call->operands[ROLE_SUMMARY];
    OptimizerRule rule = call->spec->attributes.optimizer;
    float clipping = 1, trust = 1;
    if (rule.clip_norm > 0)
        clipping = fminf(1, rule.clip_norm / (sqrtf(summary[SUMMARY_GRAD_SQUARES]) + 1e-6f));
    if (rule.kind == OPTIMIZER_LARS && rule.norm_index >= 0) {
        float g = clipping * sqrtf(summary[rule.norm_index]), w = sqrtf(summary[rule.norm_index + 1]);
        if (g > 0 && w > 0)
            trust = rule.alpha * w / (g + rule.weight_decay * w + rule.epsilon);
    }
    return (Update){rule,
                    control[CONTROL_UNSCALE] * clipping,
                    control[CONTROL_RATE] * trust,
                    control[CONTROL_BIAS1],
                    control[CONTROL_BIAS2],
                    {view_of(call, ROLE_TARGET2).data, view_of(call, ROLE_TARGET3).data}};
}

/* state = keep * state + added, where an absent state counts as zero. */
VEC_INLINE Vec advance(float *state, int64_t i, VecMask mask, float keep, Vec added) {
    if (!state)
        return added;
    Vec value = vec_fma(vec_load_f32(state + i, mask), vec_splat(keep), added);
    vec_store_f32(state + i, value, mask);
    return value;
}

/* What to take away from the weights w. */
VEC_INLINE Vec descent(const Update *update, int64_t i, VecMask mask, Vec w, Vec g) {
    const OptimizerRule *rule = &update->rule;
    float u = rule->momentum, alpha = rule->alpha;
    Vec decay = w * rule->weight_decay;
    if (rule->kind == OPTIMIZER_ADAMW) {
        Vec m = advance(update->state[0], i, mask, u, (1 - u) * g) / update->first_bias;
        Vec s = advance(update->state[1], i, mask, alpha, (1 - alpha) * g * g) / update->second_bias;
        return update->rate * (decay + m / (vec_sqrt(s) + rule->epsilon));
    }
    g += decay;
    if (rule->kind == OPTIMIZER_LARS)
        return advance(update->state[0], i, mask, u, update->rate * g);
    if (rule->kind == OPTIMIZER_RMSPROP) {
        Vec s = advance(update->state[0], i, mask, alpha, (1 - alpha) * g * g);
        return update->rate * advance(update->state[1], i, mask, u, g / (vec_sqrt(s) + rule->epsilon));
    }
    Vec b = advance(update->state[0], i, mask, u, g);
    return update->rate * (rule->nesterov ? vec_fma(b, vec_splat(u), g) : b);
}

static void run_optimizer(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    if (!step_is_finite(call))
        return;
    const Update update = update_of(call);
    const float *gradients = call->operands[ROLE_X];
    float *weights = call->operands[ROLE_TARGET];
    Range range = share_of_elements(call, member);
    for (int64_t i = range.begin; i < range.end; i += VEC_LANES) {
        VecMask mask = vec_mask(range.end - i);
        Vec w = vec_load_f32(weights + i, mask),
            g = vec_load_f32(gradients + i, mask) * update.gradient_factor;
        vec_store_f32(weights + i, w - descent(&update, i, mask, w, g), mask);
    }
}

static VectorPlan plan_sum(const NodeSpec *spec) {
    return (VectorPlan){by_elements(spec).threads, 1, 1};
}

const VectorKernel FAMILY(optimizer)[] = {
    {OP_SUM_SQUARES, X_TO_TARGET | HAS(CONTROL), run_sum_squares, plan_sum},
    {OP_OPTIMIZER, X_TO_TARGET | HAS(CONTROL) | HAS(SUMMARY) | HAS(TARGET2) | HAS(TARGET3), run_optimizer,
     by_elements},
    {0}};
