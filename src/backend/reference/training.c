/* The loss and the optimizers. */
#include <math.h>

#include "backend/reference/call.h"

static double scalar(const ReferenceCall *call, Role role, int64_t index) {
    return get(call, role, 0, index);
}

static int64_t element_count(const ReferenceCall *call) {
    return cvy_spec_pixels(shape(call, ROLE_X)) * shape(call, ROLE_X)->c;
}

bool cvy_reference_step_is_finite(const ReferenceCall *call) {
    return isfinite(scalar(call, ROLE_SUMMARY, SUMMARY_GRAD_SQUARES)) &&
           isfinite(scalar(call, ROLE_SUMMARY, SUMMARY_LOSS));
}

static int64_t first_maximum(const ReferenceCall *call, int64_t row) {
    int64_t best = 0;
    for (int64_t c = 1; c < shape(call, ROLE_X)->c; c++)
        if (get(call, ROLE_X, row, c) > get(call, ROLE_X, row, best))
            best = c;
    return best;
}

static double log_sum_exp(const ReferenceCall *call, int64_t row) {
    double top = get(call, ROLE_X, row, first_maximum(call, row)), sum = 0;
    for (int64_t c = 0; c < shape(call, ROLE_X)->c; c++)
        sum += exp(get(call, ROLE_X, row, c) - top);
    return top + log(sum);
}

static int32_t label_of(const ReferenceCall *call, int64_t row) {
    return ((const int32_t *)call->operands[ROLE_INDICES])[row];
}

static double target_of(const ReferenceCall *call, int64_t row, int64_t c) {
    double smoothing = call->spec->attributes.label_smoothing, share = c == label_of(call, row);
    if (has(call, ROLE_OTHER_SHARES)) {
        bool is_other = c == ((const int32_t *)call->operands[ROLE_OTHER_INDICES])[row];
        share += (is_other - share) * get(call, ROLE_OTHER_SHARES, row, 0);
    }
    double weight = has(call, ROLE_WEIGHT) ? scalar(call, ROLE_WEIGHT, c) : 1;
    return weight * (smoothing / (double)shape(call, ROLE_X)->c + (1 - smoothing) * share);
}

static void run_loss(const ReferenceCall *call) {
    double loss = 0, correct = 0;
    for (int64_t row = 0; row < shape(call, ROLE_X)->n; row++) {
        double normalizer = log_sum_exp(call, row);
        for (int64_t c = 0; c < shape(call, ROLE_X)->c; c++)
            loss += target_of(call, row, c) * (normalizer - get(call, ROLE_X, row, c));
        correct += first_maximum(call, row) == label_of(call, row);
    }
    add_to(call, ROLE_TARGET, 0, SUMMARY_LOSS, loss);
    add_to(call, ROLE_TARGET, 0, SUMMARY_CORRECT, correct);
}

static void run_loss_grad(const ReferenceCall *call) {
    double weight = scalar(call, ROLE_CONTROL, CONTROL_LOSS_WEIGHT);
    for (int64_t row = 0; row < shape(call, ROLE_X)->n; row++) {
        bool is_weighted = has(call, ROLE_WEIGHT);
        double normalizer = log_sum_exp(call, row), mass = !is_weighted;
        for (int64_t c = 0; is_weighted && c < shape(call, ROLE_X)->c; c++)
            mass += target_of(call, row, c);
        for (int64_t c = 0; c < shape(call, ROLE_X)->c; c++) {
            double probability = exp(get(call, ROLE_X, row, c) - normalizer);
            put(call, ROLE_RESULT, row, c, (probability * mass - target_of(call, row, c)) * weight);
        }
    }
}

static void run_sum_squares(const ReferenceCall *call) {
    double unscale = has(call, ROLE_CONTROL) ? scalar(call, ROLE_CONTROL, CONTROL_UNSCALE) : 1, sum = 0;
    for (int64_t i = 0; i < element_count(call); i++) {
        double value = scalar(call, ROLE_X, i) * unscale;
        sum += value * value;
    }
    add_to(call, ROLE_TARGET, 0, 0, sum);
}

/* state = keep * state + added, where an absent state counts as zero. */
static double advance(const ReferenceCall *call, Role state, int64_t i, double keep, double added) {
    if (!has(call, state))
        return added;
    double value = keep * scalar(call, state, i) + added;
    put(call, state, 0, i, value);
    return value;
}

static double clipping(const ReferenceCall *call) {
    double limit = call->spec->attributes.optimizer.clip_norm;
    return limit > 0 ? fmin(1, limit / (sqrt(scalar(call, ROLE_SUMMARY, SUMMARY_GRAD_SQUARES)) + 1e-6)) : 1;
}

static double trust(const ReferenceCall *call) {
    const OptimizerRule *rule = &call->spec->attributes.optimizer;
    if (rule->norm_index < 0)
        return 1;
    double g = clipping(call) * sqrt(scalar(call, ROLE_SUMMARY, rule->norm_index));
    double w = sqrt(scalar(call, ROLE_SUMMARY, rule->norm_index + 1));
    return g > 0 && w > 0 ? rule->alpha * w / (g + rule->weight_decay * w + rule->epsilon) : 1;
}

/* What to take away from weight i. */
static double descent(const ReferenceCall *call, int64_t i, double g) {
    const OptimizerRule *rule = &call->spec->attributes.optimizer;
    double rate = scalar(call, ROLE_CONTROL, CONTROL_RATE), u = rule->momentum, alpha = rule->alpha;
    double decay = rule->weight_decay * scalar(call, ROLE_TARGET, i);
    if (rule->kind == OPTIMIZER_ADAMW) {
        double m = advance(call, ROLE_TARGET2, i, u, (1 - u) * g) / scalar(call, ROLE_CONTROL, CONTROL_BIAS1);
        double s = advance(call, ROLE_TARGET3, i, alpha, (1 - alpha) * g * g);
        return rate * (decay + m / (sqrt(s / scalar(call, ROLE_CONTROL, CONTROL_BIAS2)) + rule->epsilon));
    }
    g += decay;
    if (rule->kind == OPTIMIZER_LARS)
        return advance(call, ROLE_TARGET2, i, u, rate * trust(call) * g);
    if (rule->kind == OPTIMIZER_RMSPROP) {
        double s = advance(call, ROLE_TARGET2, i, alpha, (1 - alpha) * g * g);
        return rate * advance(call, ROLE_TARGET3, i, u, g / (sqrt(s) + rule->epsilon));
    }
    double b = advance(call, ROLE_TARGET2, i, u, g);
    return rate * (rule->nesterov ? g + u * b : b);
}

static void run_optimizer(const ReferenceCall *call) {
    if (!cvy_reference_step_is_finite(call))
        return;
    double factor = scalar(call, ROLE_CONTROL, CONTROL_UNSCALE) * clipping(call);
    for (int64_t i = 0; i < element_count(call); i++)
        add_to(call, ROLE_TARGET, 0, i, -descent(call, i, scalar(call, ROLE_X, i) * factor));
}

const ReferenceKernel cvy_reference_training[OP_KERNEL_COUNT] = {
    [OP_LOSS] = {X_TO_TARGET | LOSS_TARGETS, run_loss},
    [OP_LOSS_GRAD] = {X_TO_RESULT | LOSS_TARGETS | HAS(CONTROL), run_loss_grad},
    [OP_SUM_SQUARES] = {X_TO_TARGET | HAS(CONTROL), run_sum_squares},
    [OP_OPTIMIZER] = {X_TO_TARGET | HAS(CONTROL) | HAS(SUMMARY) | HAS(TARGET2) | HAS(TARGET3), run_optimizer},
};
