/* vec.h on AVX-512 (F, BW, DQ and VL), with or without the BF16 extension. */
#pragma once

#include <immintrin.h>

#define VEC_REGISTERS 32

typedef __mmask16 VecMask;

VEC_INLINE VecMask vec_mask(int64_t count) {
    return count >= 16 ? 0xffff : count <= 0 ? 0 : (VecMask)((1u << count) - 1);
}

VEC_INLINE Vec vec_splat(float x) {
    return _mm512_set1_ps(x);
}

VEC_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

VEC_INLINE Vec vec_sqrt(Vec v) {
    return _mm512_sqrt_ps(v);
}

VEC_INLINE Vec vec_max(Vec bound, Vec v) {
    return _mm512_max_ps(bound, v);
}

VEC_INLINE Vec vec_min(Vec bound, Vec v) {
    return _mm512_min_ps(bound, v);
}

VEC_INLINE Vec vec_gate(Vec g, Vec v) {
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(g, vec_zero(), _CMP_GT_OQ), v);
}

VEC_INLINE unsigned vec_nonzero_bits(Vec v) {
    return _mm512_cmp_ps_mask(v, vec_zero(), _CMP_NEQ_UQ);
}

VEC_INLINE Vec vec_load_f32(const float *from, VecMask mask) {
    return _mm512_maskz_loadu_ps(mask, from);
}

/* For a permutation of 16-bit words: lane i takes word i, and above it word i + `offset`. */
VEC_INLINE __m512i vec_pair_order(unsigned offset) {
    return (__m512i)((VecBits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001u +
                     (offset << 16));
}

VEC_INLINE __m512i vec_read_halves(const uint16_t *from, VecMask mask) {
    return _mm512_castsi256_si512(_mm256_maskz_loadu_epi16(mask, from));
}

VEC_INLINE Vec vec_load_bf16(const uint16_t *from, VecMask mask) {
    return (Vec)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, vec_pair_order(0), vec_read_halves(from, mask));
}

VEC_INLINE Vec vec_load_f16(const uint16_t *from, VecMask mask) {
    return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask, from));
}

VEC_INLINE Vec vec_load_u8(const uint8_t *from, VecMask mask) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(mask, from)));
}

VEC_INLINE void vec_store_f32(float *to, Vec v, VecMask mask) {
    _mm512_mask_storeu_ps(to, mask, v);
}

/* The BF16 extension stores values below 1.2e-38 as zero. */
VEC_INLINE void vec_store_bf16(uint16_t *to, Vec v, VecMask mask) {
#if VEC_HAS_BF16_DOT
    _mm256_mask_storeu_epi16(to, mask, (__m256i)_mm512_cvtneps_pbh(v));
#else
    _mm256_mask_storeu_epi16(to, mask, _mm512_cvtepi32_epi16((__m512i)(vec_round_bf16_bits(v) >> 16)));
#endif
}

VEC_INLINE void vec_store_f16(uint16_t *to, Vec v, VecMask mask) {
    _mm256_mask_storeu_epi16(to, mask, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
}

VEC_INLINE void vec_store_u8(uint8_t *to, Vec v, VecMask mask) {
    _mm_mask_storeu_epi8(to, mask, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(v)));
}

VEC_INLINE void vec_stream(float *to, Vec v) {
    _mm512_stream_ps(to, v);
}

VEC_INLINE void vec_stream_fence(void) {
    _mm_sfence();
}

#if VEC_HAS_BF16_DOT
VEC_INLINE Vec vec_dot_bf16(Vec sum, Vec a, Vec b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

VEC_INLINE Vec vec_pair_bf16(Vec low, Vec high) {
    return (Vec)_mm512_permutexvar_epi16(vec_pair_order(16), (__m512i)_mm512_cvtne2ps_pbh(high, low));
}

VEC_INLINE Vec vec_join_bf16(Vec first, Vec second) {
    return (Vec)_mm512_cvtne2ps_pbh(second, first);
}

VEC_INLINE Vec vec_load_pairs(const uint16_t *low, const uint16_t *high, VecMask mask) {
    return (Vec)_mm512_permutex2var_epi16(vec_read_halves(low, mask), vec_pair_order(32),
                                          vec_read_halves(high, mask));
}
#endif
