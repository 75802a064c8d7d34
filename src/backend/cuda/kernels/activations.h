/* The activations that the cuda back end takes, with each one's formula and derivative. */
#pragma once

#include "backend/cuda/kernels/kernels.h"

#define CUDA_ACTIVATIONS (ACTIVATION_BIT(ACTIVATION_HARD_SWISH + 1) - ACTIVATION_BIT(ACTIVATION_RELU))

#ifdef __cplusplus
#include "backend/cuda/kernels/common.cuh"

/* The GPU's own approximations are within 1e-6, and take a quarter of the instructions. */
DEVICE float sigmoid(float x) {
#ifdef __CUDA_ARCH__
    return __fdividef(1.0f, 1.0f + __expf(-x));
#else
    return 1.0f / (1.0f + expf(-x));
#endif
}

/* Keeps NaN. */
DEVICE float clamped(float x, float high) {
    return x > high ? high : rectified(x);
}

DEVICE float normal_below(float x) {
    return fmaf(erff(x * 0.70710678f), 0.5f, 0.5f);
}

/* These choose once for all of a thread's channels. */
template <int Width> DEVICE void activate(int activation, Floats<Width> &v) {
    if (activation == ACTIVATION_RELU)
        EACH(i, Width) v[i] = rectified(v[i]);
    if (activation == ACTIVATION_SILU)
        EACH(i, Width) v[i] *= sigmoid(v[i]);
    if (activation == ACTIVATION_RELU6)
        EACH(i, Width) v[i] = clamped(v[i], 6.0f);
    if (activation == ACTIVATION_SIGMOID)
        EACH(i, Width) v[i] = sigmoid(v[i]);
    if (activation == ACTIVATION_GELU)
        EACH(i, Width) v[i] *= normal_below(v[i]);
    if (activation == ACTIVATION_HARD_SIGMOID)
        EACH(i, Width) v[i] = clamped(fmaf(v[i], 1.0f / 6, 0.5f), 1.0f);
    if (activation == ACTIVATION_HARD_SWISH)
        EACH(i, Width) v[i] *= clamped(fmaf(v[i], 1.0f / 6, 0.5f), 1.0f);
}

/* v *= f'(g), or 0 where f'(g) is. */
template <int Width> DEVICE void apply_gate(int activation, const Floats<Width> &g, Floats<Width> &v) {
    if (activation == ACTIVATION_RELU)
        EACH(i, Width) v[i] = g[i] > 0.0f ? v[i] : 0.0f;
    if (activation == ACTIVATION_SILU)
        EACH(i, Width) {
            const float s = sigmoid(g[i]);
            v[i] *= fmaf(s * g[i], 1.0f - s, s);
        }
    if (activation == ACTIVATION_RELU6)
        EACH(i, Width) v[i] = g[i] > 0.0f && g[i] < 6.0f ? v[i] : 0.0f;
    if (activation == ACTIVATION_SIGMOID)
        EACH(i, Width) {
            const float s = sigmoid(g[i]);
            v[i] *= s * (1.0f - s);
        }
    if (activation == ACTIVATION_GELU)
        EACH(i, Width) v[i] *= fmaf(g[i] * 0.39894228f, expf(-0.5f * g[i] * g[i]), normal_below(g[i]));
    if (activation == ACTIVATION_HARD_SIGMOID)
        EACH(i, Width) v[i] = fabsf(g[i]) < 3.0f ? v[i] * (1.0f / 6) : 0.0f;
    if (activation == ACTIVATION_HARD_SWISH)
        EACH(i, Width) v[i] = g[i] <= -3.0f ? 0.0f : g[i] < 3.0f ? v[i] * fmaf(g[i], 1.0f / 3, 0.5f) : v[i];
}
#endif
