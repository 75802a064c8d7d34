/* Each activation's formula and derivative, for all kernels of this back end. */
#pragma once

#include "backend/cpu/stages/strip.h"

#define ACTIVATIONS_BEYOND_RELU ((Features)0)

/* Lets a loop that was compiled for ReLU alone drop the other formulas. */
VEC_INLINE Activation known_kind(Strip at, Activation kind) {
    return at.features & ACTIVATIONS_BEYOND_RELU ? kind : ACTIVATION_RELU;
}

/* v = f(v) */
VEC_INLINE void activate(Activation kind, Strip at, Vec *v) {
    switch (known_kind(at, kind)) {
    default:
        EACH_VALUE(i, at) v[i] = vec_relu(v[i]);
    }
}

/* v *= f'(x) */
VEC_INLINE void multiply_by_slope(Activation kind, Strip at, const Vec *x, Vec *v) {
    switch (known_kind(at, kind)) {
    default:
        EACH_VALUE(i, at) v[i] = vec_gate(x[i], v[i]);
    }
}
