/* vec.h in plain C. At 8 lanes it has the shape of AVX2 and at 16 that of AVX-512 with BF16, so that the
 * logic of those variants can be tested on any processor. */
#pragma once

#include <math.h>

#include "backend/cpu/vec/plain_memory.h"

#define VEC_REGISTERS (VEC_LANES == 16 ? 32 : 16)

VEC_INLINE Vec vec_splat(float x) {
    return x - vec_zero();
}

VEC_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return a * b + c;
}

VEC_INLINE Vec vec_sqrt(Vec v) {
    for (int lane = 0; lane < VEC_LANES; lane++)
        v[lane] = sqrtf(v[lane]);
    return v;
}

VEC_INLINE Vec vec_max(Vec bound, Vec v) {
    return vec_select((VecBits)(v < bound), bound, v);
}

VEC_INLINE Vec vec_min(Vec bound, Vec v) {
    return vec_select((VecBits)(v > bound), bound, v);
}

VEC_INLINE Vec vec_load_f16(const uint16_t *from, VecMask mask) {
    float lanes[VEC_LANES] = {0};
    for (int lane = 0; lane < mask; lane++)
        lanes[lane] = cvy_f16_to_float(from[lane]);
    return vec_load(lanes);
}

VEC_INLINE void vec_store_f16(uint16_t *to, Vec v, VecMask mask) {
    float lanes[VEC_LANES];
    vec_store(lanes, v);
    for (int lane = 0; lane < mask; lane++)
        to[lane] = cvy_f16_from_float(lanes[lane]);
}

VEC_INLINE Vec vec_dot_bf16(Vec sum, Vec a, Vec b) {
    sum += (Vec)((VecBits)a & 0xffff0000u) * (Vec)((VecBits)b & 0xffff0000u);
    return sum + (Vec)((VecBits)a << 16) * (Vec)((VecBits)b << 16);
}

VEC_INLINE Vec vec_pair_bf16(Vec low, Vec high) {
    return (Vec)(vec_round_bf16_bits(low) >> 16 | (vec_round_bf16_bits(high) & 0xffff0000u));
}

VEC_INLINE Vec vec_join_bf16(Vec first, Vec second) {
    uint16_t halves[2 * VEC_LANES];
    vec_store_bf16(halves, first, VEC_LANES);
    vec_store_bf16(halves + VEC_LANES, second, VEC_LANES);
    memcpy(&first, halves, sizeof first);
    return first;
}

VEC_INLINE Vec vec_load_pairs(const uint16_t *low, const uint16_t *high, VecMask mask) {
    return (Vec)((VecBits)vec_load_bf16(low, mask) >> 16 | (VecBits)vec_load_bf16(high, mask));
}
