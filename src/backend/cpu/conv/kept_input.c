#include "backend/cpu/conv/kept_input.h"

VEC_INLINE void keep_strip(const KeptInput *restrict input, Strip at, void *row, int64_t position) {
    Vec v[STRIP], others[STRIP];
    strip_load(&input->x, at, v);
    strip_load(&input->other, at, others);
    if (at.features & HAS(X_TABLE)) {
        apply_norm_gradient(&input->table, at, v, others);
    } else {
        apply_coef(HAS(X_COEF), &input->prologue.coef, at, v);
        apply_coef(HAS(X_OTHER_COEF), &input->other_coef, at, others);
        EACH_VALUE(i, at) v[i] += others[i];
        if (at.features & FEATURE_X_ACTIVATION)
            activate(input->prologue.activation, at, v);
    }
    strip_pack(at, at.dtype, v, row, position, false);
    strip_store(&input->kept, at, v);
}

VEC_INLINE void keep_as(DType dtype, Features features, const KeptInput *restrict input, Range pixels,
                        Range channels, float *to, int64_t stride) {
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++, to += stride) {
        int64_t c = channels.begin;
        for (; c + STRIP * VEC_LANES <= channels.end; c += STRIP * VEC_LANES)
            keep_strip(input, (Strip){STRIP, false, dtype, features, VEC_ALL, 0, pixel, c}, to,
                       c - channels.begin);
        for (; c < channels.end; c += VEC_LANES)
            keep_strip(input, (Strip){1, false, dtype, features, vec_mask(channels.end - c), 0, pixel, c}, to,
                       c - channels.begin);
    }
}

void cvy_conv_keep_input(const KeptInput *input, Range pixels, Range channels, float *to, int64_t stride) {
    const Features features = input->prologue.features & (KEPT_PROLOGUE | PLAIN_PROLOGUE);
    const KeptInput local = *input;
    if (multiplies_pairs(input->x.dtype))
        keep_as(DTYPE_BF16, features, &local, pixels, channels, to, stride);
    else
        keep_as(DTYPE_F32, features, &local, pixels, channels, to, stride);
}
