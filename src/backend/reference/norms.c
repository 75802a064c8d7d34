/* The pieces of batch normalization that are not epilogue stages, and layer normalization. */
#include <math.h>

#include "backend/reference/call.h"

static int64_t channels(const ReferenceCall *call) {
    return shape(call, ROLE_X)->c;
}

static double inverse_deviation(const ReferenceCall *call, Role moments, int64_t c) {
    return 1 / sqrt(get(call, moments, 1, c) + call->spec->attributes.norm.epsilon);
}

static void run_bn_finalize(const ReferenceCall *call) {
    for (int64_t c = 0; c < channels(call); c++) {
        double scale = get(call, ROLE_WEIGHT, 0, c) * inverse_deviation(call, ROLE_X, c);
        double shift = get(call, ROLE_BETA, 0, c) - get(call, ROLE_X, 0, c) * scale;
        put(call, ROLE_RESULT, 0, c, scale);
        put(call, ROLE_RESULT, 1, c, shift);
    }
}

static void run_bn_track(const ReferenceCall *call) {
    double added = call->spec->attributes.norm.count;
    for (int64_t c = 0; c < channels(call); c++) {
        double before = get(call, ROLE_TARGET, 0, c), total = before + added;
        double step = get(call, ROLE_X, 0, c) - get(call, ROLE_TARGET, 1, c);
        put(call, ROLE_TARGET, 0, c, total);
        add_to(call, ROLE_TARGET, 1, c, step * added / total);
        add_to(call, ROLE_TARGET, 2, c,
               get(call, ROLE_X, 1, c) * added + step * step * before * added / total);
    }
}

static void run_bn_grad_finalize(const ReferenceCall *call) {
    double count = call->spec->attributes.norm.count;
    for (int64_t c = 0; c < channels(call); c++) {
        double r = inverse_deviation(call, ROLE_BN_MOMENTS, c), a = get(call, ROLE_WEIGHT, 0, c) * r;
        double plain = get(call, ROLE_X, 0, c), centered = get(call, ROLE_X, 1, c);
        if (has(call, ROLE_TARGET))
            add_to(call, ROLE_TARGET, 0, c, centered * r);
        if (has(call, ROLE_TARGET2))
            add_to(call, ROLE_TARGET2, 0, c, plain);
        put(call, ROLE_RESULT, 0, c, a);
        put(call, ROLE_RESULT, 1, c, -a * r * r * centered / count);
        put(call, ROLE_RESULT, 2, c, -a * plain / count);
        put(call, ROLE_RESULT, 3, c, get(call, ROLE_BN_MOMENTS, 0, c));
    }
}

static double input_gradient_at(const ReferenceCall *call, Position at) {
    int64_t pixel = pixel_at(shape(call, ROLE_X), at.n, at.y, at.x), c = at.c;
    return norm_gradient(call, ROLE_WEIGHT, c, get(call, ROLE_X, pixel, c),
                         get(call, ROLE_BN_INPUT, pixel, c));
}

static void run_bn_merge(const ReferenceCall *call) {
    int64_t rows = cvy_spec_pixels(shape(call, ROLE_X));
    double share = 2 / (double)rows, factor = call->spec->attributes.norm.factor;
    for (int64_t c = 0; c < channels(call); c++) {
        double joint[2] = {0};
        for (int64_t row = 0; row < rows; row++)
            joint[row % 2] += share * get(call, ROLE_X, row, c);
        for (int64_t row = 0; row < rows; row += 2)
            joint[1] += share * factor * pow(get(call, ROLE_X, row, c) - joint[0], 2);
        for (int64_t row = 0; row < cvy_spec_pixels(shape(call, ROLE_RESULT)); row++)
            put(call, ROLE_RESULT, row, c, joint[row % 2]);
    }
}

static void run_bn_pool(const ReferenceCall *call) {
    double factor = call->spec->attributes.norm.factor;
    for (int64_t c = 0; c < channels(call); c++) {
        double variance = get(call, ROLE_X, 2, c) / fmax(get(call, ROLE_X, 0, c) - 1, 1);
        put(call, ROLE_RESULT, 0, c, get(call, ROLE_X, 1, c) * factor);
        put(call, ROLE_RESULT, 1, c, variance * factor);
    }
}

static void run_bn_commit(const ReferenceCall *call) {
    if (!cvy_reference_step_is_finite(call))
        return;
    double momentum = call->spec->attributes.norm.momentum;
    for (int row = 0; row < 2; row++)
        for (int64_t c = 0; c < channels(call); c++)
            add_to(call, ROLE_TARGET, row, c,
                   momentum * (get(call, ROLE_X, row, c) - get(call, ROLE_TARGET, row, c)));
}

typedef struct {
    double mean, inverse_deviation;
} PixelMoments;

static PixelMoments moments_of(const ReferenceCall *call, int64_t pixel) {
    double mean = 0, variance = 0, count = (double)channels(call);
    for (int64_t c = 0; c < channels(call); c++)
        mean += get(call, ROLE_X, pixel, c) / count;
    for (int64_t c = 0; c < channels(call); c++)
        variance += pow(get(call, ROLE_X, pixel, c) - mean, 2) / count;
    return (PixelMoments){mean, 1 / sqrt(variance + call->spec->attributes.norm.epsilon)};
}

static double standardized(const ReferenceCall *call, PixelMoments moments, int64_t pixel, int64_t c) {
    return (get(call, ROLE_X, pixel, c) - moments.mean) * moments.inverse_deviation;
}

static void run_layer_norm(const ReferenceCall *call) {
    for (int64_t pixel = 0; pixel < cvy_spec_pixels(shape(call, ROLE_X)); pixel++) {
        PixelMoments moments = moments_of(call, pixel);
        for (int64_t c = 0; c < channels(call); c++)
            put(call, ROLE_RESULT, pixel, c,
                standardized(call, moments, pixel, c) * get(call, ROLE_WEIGHT, 0, c) +
                    get(call, ROLE_BETA, 0, c));
    }
}

static void run_layer_norm_grad(const ReferenceCall *call) {
    double *gamma_sums = call->sums, *beta_sums = call->sums + channels(call);
    for (int64_t c = 0; c < channels(call); c++)
        gamma_sums[c] = beta_sums[c] = 0;
    for (int64_t pixel = 0; pixel < cvy_spec_pixels(shape(call, ROLE_X)); pixel++) {
        PixelMoments moments = moments_of(call, pixel);
        double plain = 0, weighted = 0;
        for (int64_t c = 0; c < channels(call); c++) {
            double dy = get(call, ROLE_DY, pixel, c), u = standardized(call, moments, pixel, c);
            plain += dy * get(call, ROLE_WEIGHT, 0, c) / (double)channels(call);
            weighted += dy * get(call, ROLE_WEIGHT, 0, c) * u / (double)channels(call);
            gamma_sums[c] += dy * u;
            beta_sums[c] += dy;
        }
        for (int64_t c = 0; c < channels(call); c++)
            put(call, ROLE_RESULT, pixel, c,
                moments.inverse_deviation * (get(call, ROLE_DY, pixel, c) * get(call, ROLE_WEIGHT, 0, c) -
                                             plain - standardized(call, moments, pixel, c) * weighted));
    }
    for (int64_t c = 0; c < channels(call); c++) {
        add_to(call, ROLE_TARGET, 0, c, gamma_sums[c]);
        add_to(call, ROLE_TARGET2, 0, c, beta_sums[c]);
    }
}

const ReferenceKernel cvy_reference_norms[OP_KERNEL_COUNT] = {
    [OP_BN_FINALIZE] = {X_TO_RESULT | HAS(WEIGHT) | HAS(BETA), run_bn_finalize},
    [OP_BN_TRACK] = {X_TO_TARGET, run_bn_track},
    [OP_BN_GRAD_FINALIZE] = {X_TO_RESULT | HAS(BN_MOMENTS) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
                             run_bn_grad_finalize},
    [OP_BN_GRAD_APPLY] = {OTHER_NORM_SUMS | X_TO_RESULT | HAS(BN_INPUT) | HAS(WEIGHT) | HAS(ADDEND),
                          .anchor = input_gradient_at},
    [OP_LAYER_NORM] = {X_TO_RESULT | HAS(WEIGHT) | HAS(BETA), run_layer_norm},
    [OP_LAYER_NORM_GRAD] = {X_TO_RESULT | HAS(DY) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
                            run_layer_norm_grad},
    [OP_BN_MERGE] = {X_TO_RESULT, run_bn_merge},
    [OP_BN_POOL] = {X_TO_RESULT, run_bn_pool},
    [OP_BN_COMMIT] = {X_TO_TARGET | HAS(SUMMARY), run_bn_commit},
};
