/* Each activation's formula and derivative, for all kernels of this back end. */
#pragma once

#include "backend/cpu/stages/strip.h"

#define ACTIVATIONS_BEYOND_RELU (ACTIVATION_BIT(ACTIVATION_HARD_SWISH + 1) - ACTIVATION_BIT(ACTIVATION_SILU))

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
    return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

/* 1 + e^-x. The bound keeps products with its inverse clear of subnormal numbers, which are slow. */
VEC_INLINE Vec inverse_sigmoid(Vec x) {
    return 1 + power_of_two(clamp(x * -1.442695f, -60, 60));
}

typedef struct {
    Vec below, density; /* of the standard normal distribution */
} Bell;

/* Within 2e-7, by formula 26.2.17 of Abramowitz and Stegun. */
VEC_INLINE Bell bell_at(Vec x) {
    static const float terms[] = {-1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f};
    const Vec density =
        power_of_two(vec_max(vec_splat(-60), vec_fma(x * -0.72134752f, x, vec_splat(-1.32574806f))));
    const Vec t = 1 / vec_fma((Vec)((VecBits)x & 0x7fffffffu), vec_splat(0.2316419f), vec_splat(1));
    Vec series = vec_splat(1.330274429f);
    VEC_UNROLL
    for (int i = 0; i < CVY_COUNT_OF(terms); i++)
        series = vec_fma(series, t, vec_splat(terms[i]));
    const Vec tail = density * t * series;
    return (Bell){vec_select((VecBits)(x > 0), 1 - tail, tail), density};
}

VEC_INLINE Vec hard_sigmoid(Vec x) {
    return clamp(vec_fma(x, vec_splat(1.0f / 6), vec_splat(0.5f)), 0, 1);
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
    } else if (is_kind(at, kind, ACTIVATION_HARD_SWISH)) {
        EACH_VALUE(i, at) v[i] *= hard_sigmoid(v[i]);
    } else if (is_kind(at, kind, ACTIVATION_GELU)) {
        EACH_VALUE(i, at) v[i] *= bell_at(v[i]).below;
    } else if (is_kind(at, kind, ACTIVATION_RELU6)) {
        EACH_VALUE(i, at) v[i] = clamp(v[i], 0, 6);
    } else if (is_kind(at, kind, ACTIVATION_SIGMOID)) {
        EACH_VALUE(i, at) v[i] = 1 / inverse_sigmoid(v[i]);
    } else if (is_kind(at, kind, ACTIVATION_HARD_SIGMOID)) {
        EACH_VALUE(i, at) v[i] = hard_sigmoid(v[i]);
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
    } else if (is_kind(at, kind, ACTIVATION_HARD_SWISH)) {
        EACH_VALUE(i, at)
        v[i] = vec_gate(x[i] + 3,
                        v[i] * vec_select((VecBits)(x[i] < 3),
                                          vec_fma(x[i], vec_splat(1.0f / 3), vec_splat(0.5f)), vec_splat(1)));
    } else if (is_kind(at, kind, ACTIVATION_GELU)) {
        EACH_VALUE(i, at) {
            const Bell bell = bell_at(x[i]);
            v[i] *= vec_fma(x[i], bell.density, bell.below);
        }
    } else if (is_kind(at, kind, ACTIVATION_RELU6)) {
        EACH_VALUE(i, at) v[i] = vec_gate(6 - x[i], vec_gate(x[i], v[i]));
    } else if (is_kind(at, kind, ACTIVATION_SIGMOID)) {
        EACH_VALUE(i, at) {
            const Vec s = 1 / inverse_sigmoid(x[i]);
            v[i] *= s * (1 - s);
        }
    } else if (is_kind(at, kind, ACTIVATION_HARD_SIGMOID)) {
        EACH_VALUE(i, at) v[i] = vec_gate(3 - x[i], vec_gate(x[i] + 3, v[i] * (1.0f / 6)));
    }
}
