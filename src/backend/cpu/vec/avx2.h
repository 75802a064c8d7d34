/* vec.h on AVX2 with FMA and F16C. */
#pragma once

#include <immintrin.h>

#include "backend/cpu/vec/counted_mask.h"

#define VEC_REGISTERS 16

VEC_INLINE Vec vec_splat(float x) {
    return _mm256_set1_ps(x);
}

VEC_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

VEC_INLINE Vec vec_sqrt(Vec v) {
    return _mm256_sqrt_ps(v);
}

VEC_INLINE Vec vec_max(Vec bound, Vec v) {
    return _mm256_max_ps(bound, v);
}

VEC_INLINE Vec vec_min(Vec bound, Vec v) {
    return _mm256_min_ps(bound, v);
}

VEC_INLINE unsigned vec_nonzero_bits(Vec v) {
    return (unsigned)_mm256_movemask_ps((Vec)(v != 0));
}

VEC_INLINE __m256i vec_lane_mask(VecMask mask) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(mask), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

VEC_INLINE Vec vec_load_f32(const float *from, VecMask mask) {
    return mask == VEC_LANES ? vec_load(from) : (Vec)_mm256_maskload_ps(from, vec_lane_mask(mask));
}

VEC_INLINE Vec vec_load_bf16(const uint16_t *from, VecMask mask) {
    return (Vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32((__m128i)vec_read_halves(from, mask)), 16);
}

VEC_INLINE Vec vec_load_f16(const uint16_t *from, VecMask mask) {
    return _mm256_cvtph_ps((__m128i)vec_read_halves(from, mask));
}

VEC_INLINE void vec_store_f32(float *to, Vec v, VecMask mask) {
    if (mask == VEC_LANES)
        vec_store(to, v);
    else
        _mm256_maskstore_ps(to, vec_lane_mask(mask), v);
}

VEC_INLINE void vec_store_bf16(uint16_t *to, Vec v, VecMask mask) {
    __m256i words = (__m256i)(vec_round_bf16_bits(v) >> 16);
    __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    vec_write_halves(to, (VecHalves)halves, mask);
}

VEC_INLINE void vec_store_f16(uint16_t *to, Vec v, VecMask mask) {
    vec_write_halves(to, (VecHalves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT), mask);
}

VEC_INLINE void vec_stream(float *to, Vec v) {
    _mm256_stream_ps(to, v);
}

VEC_INLINE void vec_stream_fence(void) {
    _mm_sfence();
}
