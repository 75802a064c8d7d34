/* The activations that the cuda back end takes, with each one's formula and derivative. */
#pragma once

#include "backend/cuda/kernels/kernels.h"

#define CUDA_ACTIVATIONS (ACTIVATION_BIT(ACTIVATION_RELU) | ACTIVATION_BIT(ACTIVATION_SILU))

#ifdef __cplusplus
#include "backend/cuda/kernels/common.cuh"

DEVICE float sigmoid(float x) {
    return 1.0f / (1.0f + expf(-x));
}

/* These choose once for all of a thread's channels. */
template <int Width> DEVICE void activate(int activation, Floats<Width> &v) {
    if (activation == ACTIVATION_RELU)
        EACH(i, Width) v[i] = rectified(v[i]);
    if (activation == ACTIVATION_SILU)
        EACH(i, Width) v[i] *= sigmoid(v[i]);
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
}
#endif
