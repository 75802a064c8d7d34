/* vec.h on AArch64. */
#pragma once

#include <arm_neon.h>

#include "backend/cpu/vec/plain_memory.h"

#define VEC_REGISTERS 32

VEC_INLINE Vec vec_splat(float x) {
    return (Vec)vdupq_n_f32(x);
}

VEC_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return (Vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

VEC_INLINE Vec vec_sqrt(Vec v) {
    return (Vec)vsqrtq_f32((float32x4_t)v);
}

VEC_INLINE Vec vec_max(Vec bound, Vec v) {
    return (Vec)vmaxq_f32((float32x4_t)v, (float32x4_t)bound);
}

VEC_INLINE Vec vec_min(Vec bound, Vec v) {
    return (Vec)vminq_f32((float32x4_t)v, (float32x4_t)bound);
}

VEC_INLINE Vec vec_load_f16(const uint16_t *from, VecMask mask) {
    return (Vec)vcvt_f32_f16((float16x4_t)vec_read_halves(from, mask));
}

VEC_INLINE void vec_store_f16(uint16_t *to, Vec v, VecMask mask) {
    vec_write_halves(to, (VecHalves)vcvt_f16_f32((float32x4_t)v), mask);
}
