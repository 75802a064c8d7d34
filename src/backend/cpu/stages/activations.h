/* Each activation's formula and derivative, for all kernels of this back end. */
#pragma once

#include "backend/cpu/stages/strip.h"

#define ACTIVATIONS_BEYOND_RELU ACTIVATION_BIT(ACTIVATION_SILU)

/* 2^x for |x| <= 125, within 2e-7: a power of two times a minimax polynomial in what rounding x leaves. */
VEC_INLINE Vec power_of_two(Vec x) {
    static const float terms[] = {0.009671513f, 0.055507336f, 0.24022242f, 0.693147f, 1};
    const Vec shifted = x + 0x1.8p23f, fraction = x - (shifted - 0x1.8p23f);
    Vec series = vec_splat(0.0013264727f);
    VEC_UNROLL
    for (int i = 0; i < CVY_COUNT_OF(terms); i++)
        series = vec_fma(series, fraction, vec_splat(terms[i]));
    return (Vec)((VecBits)series + ((VecBits)shifted << 23));
}

/* Keeps NaN. */
VEC_INLINE Vec clamp(Vec x, float low, float high) {
    return vec_select((VecBits)(x < low), vec_splat(low),
                      vec_select((VecBits)(x > high), vec_splat(high), x));
}

/* 1 + e^-x. The bound keeps products with its inverse clear of subnormal numbers, which are slow. */
VEC_INLINE Vec inverse_sigmoid(Vec x) {
    return 1 + power_of_two(clamp(x * -1.442695f, -60, 60));
}

/* The strip's features let a loop that was compiled for some kinds drop the other formulas. */
VEC_INLINE bool is_kind(Strip at, Activation kind, Activation wanted) {
    const Features kinds = at.features & (ACTIVATIONS_BEYOND_RELU | ACTIVATION_BIT(ACTIVATION_RELU));
    return kinds == ACTIVATION_BIT(wanted) || (kinds & ACTIVATION_BIT(wanted) && kind == wanted);
}

/* v = f(v) */
VEC_INLINE void activate(Activation kind, Strip at, Vec *v) {
    if (is_kind(at, kind, ACTIVATION_RELU)) {
        EACH_VALUE(i, at) v[i] = vec_relu(v[i]);
    } else if (is_kind(at, kind, ACTIVATION_SILU)) {
        EACH_VALUE(i, at) v[i] /= inverse_sigmoid(v[i]);
    }
}

/* v *= f'(x) */
VEC_INLINE void multiply_by_slope(Activation kind, Strip at, const Vec *x, Vec *v) {
    if (is_kind(at, kind, ACTIVATION_RELU)) {
        EACH_VALUE(i, at) v[i] = vec_gate(x[i], v[i]);
    } else if (is_kind(at, kind, ACTIVATION_SILU)) {
        EACH_VALUE(i, at) {
            const Vec s = 1 / inverse_sigmoid(x[i]);
            v[i] *= vec_fma(s * x[i], 1 - s, s);
        }
    }
}
