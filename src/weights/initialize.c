#include "weights/initialize.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "ir/model.h"

/* The sum of four uniform values is close enough to normal for weights. It takes one draw where Box-Muller
 * takes a logarithm and a cosine, which matters for billions of values, and no libm can change its bits. */
static void fill_normal(Random random, double std, float *values, int64_t count) {
    float scale = (float)(std * sqrt(3) / 65536);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = cvy_random_next(&random);
        uint64_t pairs = (bits & 0x0000ffff0000ffffu) + (bits >> 16 & 0x0000ffff0000ffffu);
        values[i] = (float)((int32_t)(pairs & 0xffffffffu) + (int32_t)(pairs >> 32) - 2 * 65535) * scale;
    }
}

static void fill_uniform(Random random, double bound, float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)((2 * cvy_random_uniform(&random) - 1) * bound);
}

static void fill(float value, float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
}

/* For a filter, or for the bias that follows it. */
static Spread spread_of(const convoy_model *model, const Variable *filter, bool is_bias,
                        const InitialRule *rule) {
    const InitialSpreads *spreads = &model->spreads;
    bool is_conv = filter->kind == VARIABLE_CONV_WEIGHT;
    if (!is_conv && filter->kind != VARIABLE_LINEAR_WEIGHT)
        return (Spread){SPREAD_NORMAL};
    if (filter->is_head && rule->head_std >= 0)
        return (Spread){SPREAD_NORMAL, is_bias ? 0 : rule->head_std};
    Spread spread = is_conv ? (is_bias ? spreads->conv_bias : spreads->conv)
                            : (is_bias ? spreads->linear_bias : spreads->linear);
    if (spread.kind == SPREAD_USUAL)
        spread.kind = is_conv && !is_bias ? SPREAD_HE_FAN_OUT : SPREAD_UNIFORM_FAN_IN;
    return spread;
}

static void fill_spread(Random random, Spread spread, const int64_t *shape, float *values, int64_t count) {
    bool by_outputs = spread.kind == SPREAD_HE_FAN_OUT || spread.kind == SPREAD_UNIFORM_FAN_OUT;
    double fan = (double)(shape[by_outputs ? 0 : 1] * shape[2] * shape[3]);
    if (spread.kind == SPREAD_UNIFORM_FAN_IN || spread.kind == SPREAD_UNIFORM_FAN_OUT)
        fill_uniform(random, 1 / sqrt(fan), values, count);
    else if (spread.kind == SPREAD_NORMAL && spread.deviation == 0)
        fill(0, values, count);
    else
        fill_normal(random, spread.kind == SPREAD_NORMAL ? spread.deviation : sqrt(2 / fan), values, count);
}

void cvy_initialize_variable(const convoy_model *model, int index, const InitialRule *rule, float *values) {
    const Variable *variable = cvy_model_variable(model, index);
    Random random = cvy_random_stream(rule->seed, cvy_hash(0, variable->name, strlen(variable->name)), 0);
    bool is_bias = variable->kind == VARIABLE_BIAS;
    const Variable *filter = variable - (is_bias && index > 0);
    switch (variable->kind) {
    case VARIABLE_CONV_WEIGHT:
    case VARIABLE_LINEAR_WEIGHT:
    case VARIABLE_BIAS:
        fill_spread(random, spread_of(model, filter, is_bias, rule), filter->shape, values, variable->count);
        break;
    case VARIABLE_LAYER_SCALE:
        fill(variable->initial_value, values, variable->count);
        break;
    case VARIABLE_BN_SCALE:
        fill(rule->zeroes_residuals && variable->ends_residual_branch ? 0 : 1, values, variable->count);
        break;
    case VARIABLE_RUNNING_VARIANCE:
        fill(1, values, variable->count);
        break;
    default:
        fill(0, values, variable->count);
    }
}
