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

void cvy_initialize_variable(const convoy_model *model, int index, const InitialRule *rule, float *values) {
    const Variable *variable = cvy_model_variable(model, index);
    const int64_t *shape = variable->shape;
    Random random = cvy_random_stream(rule->seed, cvy_hash(0, variable->name, strlen(variable->name)), 0);
    bool is_bias = variable->kind == VARIABLE_BIAS;
    switch (variable->kind) {
    case VARIABLE_CONV_WEIGHT:
        fill_normal(random, sqrt(2 / (double)(shape[0] * shape[2] * shape[3])), values, variable->count);
        break;
    case VARIABLE_LINEAR_WEIGHT:
    case VARIABLE_BIAS:
        if (!variable->is_head || rule->head_std < 0)
            fill_uniform(random, 1 / sqrt((double)cvy_model_variable(model, index - is_bias)->shape[1]),
                         values, variable->count);
        else if (is_bias)
            fill(0, values, variable->count);
        else
            fill_normal(random, rule->head_std, values, variable->count);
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
