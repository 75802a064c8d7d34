/* Winograd's method in one dimension: y = A' ((G g) * (B' d)). Two passes make a two-dimensional transform.
 *
 * The small form, F(2, 3), has the points 0, +-1 and infinity. The large one, F(4, 3), has 0, +-NEAR, +-FAR
 * and infinity, which are exact in binary and round less than the usual 1 and 2. */
#pragma once

#include "backend/cpu/vec/vec.h"

typedef enum { OF_INPUT, OF_FILTER, OF_OUTPUT, OF_OUTPUT_GRAD, OF_FILTER_GRAD } Transform;

#define NEAR 0.625f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)
#define ZERO_WEIGHT (1 / (NEAR2 * FAR2))
#define NEAR_WEIGHT (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_WEIGHT (1 / (2 * FAR2 * (FAR2 - NEAR2)))

VEC_INLINE Vec add_scaled(Vec sum, float factor, Vec v) {
    return vec_fma(vec_splat(factor), v, sum);
}

/* B' d */
VEC_INLINE void transform_input(bool small, const Vec *d, Vec *out) {
    if (small) {
        out[0] = d[0] - d[2];
        out[1] = d[1] + d[2];
        out[2] = d[2] - d[1];
        out[3] = d[1] - d[3];
        return;
    }
    Vec near_even = add_scaled(d[4], -FAR2, d[2]), near_odd = add_scaled(d[3], -FAR2, d[1]);
    Vec far_even = add_scaled(d[4], -NEAR2, d[2]), far_odd = add_scaled(d[3], -NEAR2, d[1]);
    out[0] = add_scaled(near_even, -NEAR2, add_scaled(d[2], -FAR2, d[0]));
    out[1] = add_scaled(near_even, NEAR, near_odd);
    out[2] = add_scaled(near_even, -NEAR, near_odd);
    out[3] = add_scaled(far_even, FAR, far_odd);
    out[4] = add_scaled(far_even, -FAR, far_odd);
    out[5] = add_scaled(add_scaled(d[5], -FAR2, d[3]), -NEAR2, near_odd);
}

/* G g */
VEC_INLINE void transform_filter(bool small, const Vec *g, Vec *out) {
    if (small) {
        Vec even = (g[0] + g[2]) * 0.5f;
        out[0] = g[0];
        out[1] = add_scaled(even, 0.5f, g[1]);
        out[2] = add_scaled(even, -0.5f, g[1]);
        out[3] = g[2];
        return;
    }
    Vec near = add_scaled(g[0], NEAR2, g[2]) * NEAR_WEIGHT, far = add_scaled(g[0], FAR2, g[2]) * FAR_WEIGHT;
    out[0] = g[0] * ZERO_WEIGHT;
    out[1] = add_scaled(near, NEAR * NEAR_WEIGHT, g[1]);
    out[2] = add_scaled(near, -NEAR * NEAR_WEIGHT, g[1]);
    out[3] = add_scaled(far, FAR * FAR_WEIGHT, g[1]);
    out[4] = add_scaled(far, -FAR * FAR_WEIGHT, g[1]);
    out[5] = g[2];
}

/* A' m */
VEC_INLINE void transform_output(bool small, const Vec *m, Vec *out) {
    if (small) {
        out[0] = m[0] + m[1] + m[2];
        out[1] = m[1] - m[2] - m[3];
        return;
    }
    Vec near_even = m[1] + m[2], near_odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    out[1] = add_scaled(near_odd * NEAR, FAR, far_odd);
    out[2] = add_scaled(near_even * NEAR2, FAR2, far_even);
    out[3] = add_scaled(add_scaled(m[5], NEAR2 * NEAR, near_odd), FAR2 * FAR, far_odd);
}

/* A y: the weight gradient runs the output's transform backwards, */
VEC_INLINE void transform_output_grad(bool small, const Vec *y, Vec *out) {
    if (small) {
        out[0] = y[0];
        out[1] = y[0] + y[1];
        out[2] = y[0] - y[1];
        out[3] = -y[1];
        return;
    }
    Vec near_even = add_scaled(y[0], NEAR2, y[2]), near_odd = add_scaled(y[1], NEAR2, y[3]);
    Vec far_even = add_scaled(y[0], FAR2, y[2]), far_odd = add_scaled(y[1], FAR2, y[3]);
    out[0] = y[0];
    out[1] = add_scaled(near_even, NEAR, near_odd);
    out[2] = add_scaled(near_even, -NEAR, near_odd);
    out[3] = add_scaled(far_even, FAR, far_odd);
    out[4] = add_scaled(far_even, -FAR, far_odd);
    out[5] = y[3];
}

/* G' u: and the filter's. */
VEC_INLINE void transform_filter_grad(bool small, const Vec *u, Vec *out) {
    if (small) {
        Vec even = (u[1] + u[2]) * 0.5f;
        out[0] = u[0] + even;
        out[1] = (u[1] - u[2]) * 0.5f;
        out[2] = even + u[3];
        return;
    }
    Vec near = (u[1] + u[2]) * NEAR_WEIGHT, far = (u[3] + u[4]) * FAR_WEIGHT;
    out[0] = add_scaled(near + far, ZERO_WEIGHT, u[0]);
    out[1] = add_scaled((u[1] - u[2]) * (NEAR * NEAR_WEIGHT), FAR * FAR_WEIGHT, u[3] - u[4]);
    out[2] = add_scaled(add_scaled(u[5], NEAR2, near), FAR2, far);
}

VEC_INLINE void apply(Transform transform, bool small, const Vec *in, Vec *out) {
    if (transform == OF_INPUT)
        transform_input(small, in, out);
    else if (transform == OF_FILTER)
        transform_filter(small, in, out);
    else if (transform == OF_OUTPUT)
        transform_output(small, in, out);
    else if (transform == OF_OUTPUT_GRAD)
        transform_output_grad(small, in, out);
    else
        transform_filter_grad(small, in, out);
}
