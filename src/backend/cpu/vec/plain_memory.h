/* The loads and stores of vec.h that need nothing but the compiler's vector types. */
#pragma once

#include "backend/cpu/vec/counted_mask.h"

VEC_INLINE Vec vec_load_f32(const float *from, VecMask mask) {
    Vec v;
    vec_read_lanes(&v, from, 4, mask);
    return v;
}

VEC_INLINE Vec vec_load_bf16(const uint16_t *from, VecMask mask) {
    return (Vec)(__builtin_convertvector(vec_read_halves(from, mask), VecBits) << 16);
}

VEC_INLINE void vec_store_f32(float *to, Vec v, VecMask mask) {
    vec_write_lanes(to, &v, 4, mask);
}

VEC_INLINE void vec_store_bf16(uint16_t *to, Vec v, VecMask mask) {
    vec_write_halves(to, __builtin_convertvector(vec_round_bf16_bits(v) >> 16, VecHalves), mask);
}

VEC_INLINE void vec_stream(float *to, Vec v) {
    vec_store(to, v);
}

VEC_INLINE void vec_stream_fence(void) {
}

VEC_INLINE unsigned vec_nonzero_bits(Vec v) {
    unsigned bits = 0;
    for (int lane = 0; lane < VEC_LANES; lane++)
        bits |= (unsigned)(v[lane] != 0) << lane;
    return bits;
}
