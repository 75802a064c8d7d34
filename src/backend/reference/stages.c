/* The prologue, the epilogue, and the ops that work element by element. */
#include <math.h>
#include <string.h>

#include "backend/reference/call.h"

enum { SUM_MEAN, SUM_DEVIATIONS, SUM_PLAIN, SUM_CENTERED };

typedef struct {
    double value, slope;
} Tangent;

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* Keeps NaN. */
static double clamp(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static Tangent activate(Activation activation, double x) {
    switch (activation) {
    case ACTIVATION_RELU:
        return (Tangent){x < 0 ? 0 : x, x > 0};
    case ACTIVATION_SILU:
        return (Tangent){x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x))};
    case ACTIVATION_RELU6:
        return (Tangent){clamp(x, 0, 6), x > 0 && x < 6};
    case ACTIVATION_SIGMOID:
        return (Tangent){sigmoid(x), sigmoid(x) * sigmoid(-x)};
    case ACTIVATION_GELU:
        return (Tangent){x * erfc(-x / M_SQRT2) / 2,
                         erfc(-x / M_SQRT2) / 2 + x * exp(-x * x / 2) / sqrt(2 * M_PI)};
    case ACTIVATION_HARD_SIGMOID:
        return (Tangent){clamp(x + 3, 0, 6) / 6, (x > -3 && x < 3) / 6.0};
    case ACTIVATION_HARD_SWISH:
        return (Tangent){x * clamp(x + 3, 0, 6) / 6, x <= -3 ? 0 : x >= 3 ? 1 : x / 3 + 0.5};
    case ACTIVATION_NONE:
    case ACTIVATION_COUNT:
        break;
    }
    return (Tangent){x, 1};
}

/* All of them: the compiler holds that switch to the enum. */
Features cvy_reference_activations(void) {
    return ACTIVATION_BIT(ACTIVATION_COUNT) - ACTIVATION_BIT(0);
}

static double affine(const ReferenceCall *call, Role coef, int64_t c, double value) {
    return has(call, coef) ? value * get(call, coef, 0, c) + get(call, coef, 1, c) : value;
}

/* `pixel` is one of `map`'s. */
static double factor(const ReferenceCall *call, Role scale, Role map, int64_t pixel, int64_t c) {
    return has(call, scale) ? get(call, scale, position_of(shape(call, map), pixel, c).n, c) : 1;
}

double cvy_reference_prologue(const ReferenceCall *call, int64_t pixel, int64_t c) {
    double value = affine(call, ROLE_X_COEF, c, get(call, ROLE_X, pixel, c));
    if (has(call, ROLE_X_TABLE))
        value = norm_gradient(call, ROLE_X_TABLE, c, value, get(call, ROLE_X_OTHER, pixel, c));
    else if (has(call, ROLE_X_OTHER))
        value += affine(call, ROLE_X_OTHER_COEF, c, get(call, ROLE_X_OTHER, pixel, c));
    return activate(call->spec->stages.x_activation, value).value *
           factor(call, ROLE_X_SCALE, ROLE_X, pixel, c);
}

static double gated(const ReferenceCall *call, int64_t pixel, int64_t c, double value) {
    if (has(call, ROLE_GATE_BITS))
        return (int)get(call, ROLE_GATE_BITS, pixel, c / 8) >> c % 8 & 1 ? value : 0;
    if (!has(call, ROLE_GATE))
        return value;
    double slope =
        activate(call->spec->stages.gate, affine(call, ROLE_GATE_COEF, c, get(call, ROLE_GATE, pixel, c)))
            .slope;
    return slope == 0 ? 0 : value * slope;
}

/* Up to the last gate. */
static double epilogue(const ReferenceCall *call, int64_t pixel, int64_t c, double value) {
    const Stages *stages = &call->spec->stages;
    value =
        affine(call, ROLE_COEF, c, value) * factor(call, ROLE_SCALE, cvy_spec_extent(call->spec), pixel, c);
    if (stages->gate_first)
        value = gated(call, pixel, c, value);
    if (has(call, ROLE_ADDEND))
        value += affine(call, ROLE_ADDEND_COEF, c, get(call, ROLE_ADDEND, pixel, c)) *
                 factor(call, ROLE_ADDEND_SCALE, ROLE_ADDEND, pixel, c);
    return activate(stages->activation, value).value;
}

static void tally(const ReferenceCall *call, int64_t pixel, int64_t c, double value) {
    double *sums = call->sums + 4 * c;
    const bool is_another_norms = call->spec->op == OP_BN_GRAD_APPLY;
    value = is_another_norms ? get(call, ROLE_X, pixel, c) : value;
    double step = value - sums[SUM_MEAN];
    sums[SUM_MEAN] += step / (double)(pixel + 1);
    sums[SUM_DEVIATIONS] += step * (value - sums[SUM_MEAN]);
    sums[SUM_PLAIN] += value;
    if (has(call, ROLE_GRAD_SUMS))
        sums[SUM_CENTERED] += value * (get(call, is_another_norms ? ROLE_X_OTHER : ROLE_BN_INPUT, pixel, c) -
                                       get(call, ROLE_BN_MOMENTS, 0, c));
}

void cvy_reference_produce(const ReferenceCall *call, ReferenceAnchor *anchor) {
    const TensorSpec *result = shape(call, cvy_spec_extent(call->spec));
    int64_t pixels = cvy_spec_pixels(result);
    bool sums = has(call, ROLE_MOMENTS) || has(call, ROLE_GRAD_SUMS);
    if (sums)
        memset(call->sums, 0, (size_t)result->c * 4 * sizeof(double));
    for (int64_t pixel = 0; pixel < pixels; pixel++)
        for (Position at = position_of(result, pixel, 0); at.c < result->c; at.c++) {
            const double ungated = epilogue(call, pixel, at.c, anchor(call, at));
            double value = call->spec->stages.gate_first ? ungated : gated(call, pixel, at.c, ungated);
            if (has(call, ROLE_GRAD_TABLE))
                value =
                    norm_gradient(call, ROLE_GRAD_TABLE, at.c, value, get(call, ROLE_BN_INPUT, pixel, at.c));
            if (has(call, ROLE_BITS))
                put(call, ROLE_BITS, pixel, at.c / 8,
                    (at.c % 8 ? get(call, ROLE_BITS, pixel, at.c / 8) : 0) +
                        ((cvy_element_round(result->dtype, (float)value) > 0) << at.c % 8));
            if (sums)
                tally(call, pixel, at.c, value);
            if (has(call, ROLE_RESULT))
                put(call, ROLE_RESULT, pixel, at.c, call->spec->stages.stores_ungated ? ungated : value);
        }
    for (int64_t c = 0; has(call, ROLE_MOMENTS) && c < result->c; c++) {
        put(call, ROLE_MOMENTS, 0, c, call->sums[4 * c + SUM_MEAN]);
        put(call, ROLE_MOMENTS, 1, c, call->sums[4 * c + SUM_DEVIATIONS] / (double)pixels);
    }
    for (int64_t c = 0; has(call, ROLE_GRAD_SUMS) && c < result->c; c++) {
        put(call, ROLE_GRAD_SUMS, 0, c, call->sums[4 * c + SUM_PLAIN]);
        put(call, ROLE_GRAD_SUMS, 1, c, call->sums[4 * c + SUM_CENTERED]);
    }
}

static double identity_at(const ReferenceCall *call, Position at) {
    const TensorSpec *result = shape(call, cvy_spec_extent(call->spec));
    return get(call, ROLE_X, pixel_at(result, at.n, at.y, at.x), at.c);
}

static double normalized_at(const ReferenceCall *call, Position at) {
    const Attributes *attributes = &call->spec->attributes;
    return identity_at(call, at) * attributes->image.scale[at.c] + attributes->image.shift[at.c];
}

static double biased_at(const ReferenceCall *call, Position at) {
    return identity_at(call, at) + get(call, ROLE_WEIGHT, 0, at.c);
}

static double dropped_at(const ReferenceCall *call, Position at) {
    const TensorSpec *result = shape(call, ROLE_RESULT);
    uint32_t key = ((const uint32_t *)call->operands[ROLE_INDICES])[at.n];
    int64_t element = pixel_at(result, 0, at.y, at.x) * result->c + at.c;
    return (has(call, ROLE_X) ? identity_at(call, at) : 1) *
           cvy_dropout_factor(&call->spec->attributes, key, (uint32_t)element);
}

static void run_bias_grad(const ReferenceCall *call) {
    const TensorSpec *x = shape(call, ROLE_X);
    for (int64_t c = 0; c < x->c; c++) {
        double sum = 0;
        for (int64_t pixel = 0; pixel < cvy_spec_pixels(x); pixel++)
            sum += get(call, ROLE_X, pixel, c);
        add_to(call, ROLE_TARGET, 0, c, sum);
    }
}

static void run_coef(const ReferenceCall *call) {
    for (int64_t c = 0; c < shape(call, ROLE_RESULT)->c; c++) {
        put(call, ROLE_RESULT, 0, c, has(call, ROLE_WEIGHT) ? get(call, ROLE_WEIGHT, 0, c) : 1);
        put(call, ROLE_RESULT, 1, c, has(call, ROLE_BETA) ? get(call, ROLE_BETA, 0, c) : 0);
    }
}

static void run_scale_grad(const ReferenceCall *call) {
    const TensorSpec *x = shape(call, ROLE_X);
    for (int64_t c = 0; c < x->c; c++) {
        double total = 0;
        for (int64_t n = 0; n < x->n; n++) {
            double sum = 0;
            for (int64_t pixel = n * x->h * x->w; pixel < (n + 1) * x->h * x->w; pixel++)
                sum += cvy_reference_prologue(call, pixel, c) * get(call, ROLE_DY, pixel, c);
            if (has(call, ROLE_RESULT))
                put(call, ROLE_RESULT, n, c, sum);
            total += sum;
        }
        if (has(call, ROLE_TARGET))
            add_to(call, ROLE_TARGET, 0, c, total);
    }
}

static double transposed_at(const ReferenceCall *call, Position at) {
    const TensorSpec *result = shape(call, ROLE_RESULT);
    int64_t rows = call->spec->attributes.transpose.rows, columns = call->spec->attributes.transpose.columns;
    int64_t to = pixel_at(result, at.n, at.y, at.x) * result->c + at.c, within = to % (rows * columns);
    int64_t from = to - within + within % rows * columns + within / rows, channels = shape(call, ROLE_X)->c;
    return get(call, ROLE_X, from / channels, from % channels);
}

static void run_zero(const ReferenceCall *call) {
    const TensorSpec *result = shape(call, ROLE_RESULT);
    memset(call->operands[ROLE_RESULT], 0,
           (size_t)(cvy_spec_pixels(result) * result->c * cvy_dtype_bytes(result->dtype)));
}

const ReferenceKernel cvy_reference_maps[OP_KERNEL_COUNT] = {
    [OP_MAP] = {X_TO_RESULT | EPILOGUE, .anchor = identity_at},
    [OP_NORMALIZE_IMAGE] = {X_TO_RESULT, .anchor = normalized_at},
    [OP_BIAS] = {X_TO_RESULT | HAS(WEIGHT), .anchor = biased_at},
    [OP_BIAS_GRAD] = {X_TO_TARGET, run_bias_grad},
    [OP_DROPOUT] = {X_TO_RESULT | HAS(INDICES), .anchor = dropped_at},
    [OP_COEF] = {HAS(WEIGHT) | HAS(BETA) | HAS(RESULT), run_coef},
    [OP_SCALE_GRAD] = {X_TO_RESULT | HAS(DY) | HAS(TARGET) | PROLOGUE, run_scale_grad},
    [OP_TRANSPOSE] = {X_TO_RESULT, .anchor = transposed_at},
    [OP_ZERO] = {HAS(RESULT), run_zero},
};
