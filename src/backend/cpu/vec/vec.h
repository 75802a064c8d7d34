/* One vector of fp32, for kernels that are written once and compiled per instruction set.
 *
 * The macros of backend/cpu/isa.h choose the set. Vec and VecBits take C's operators, and [] reads a lane.
 *
 * Each set defines VEC_REGISTERS and:
 * - vec_mask(count): the first `count` lanes; any count, also below 0 or above VEC_LANES.
 * - vec_splat(x), vec_fma(a, b, c) = a * b + c and vec_sqrt(v).
 * - vec_max(bound, v) and vec_min(bound, v), which keep a NaN in v.
 * - vec_gate(g, v) = g > 0 ? v : 0.
 * - vec_nonzero_bits(v): a bit for each lane that is not zero.
 * - vec_load_f32, _bf16, _f16, _u8 (pointer, mask): other lanes are not read, and come back as 0.
 * - vec_store_f32, _bf16, _f16, _u8 (pointer, v, mask): other lanes are not written. Ties round to even.
 * - vec_stream(pointer, v): an aligned store that may bypass the caches, until vec_stream_fence().
 * - Where VEC_HAS_BF16_DOT, vec_dot_bf16(sum, a, b) adds the products of each lane's two bf16, and
 *   vec_pair_bf16(low, high) makes such lanes, as vec_load_pairs(low, high, mask) does from memory.
 *   vec_join_bf16(first, second) holds all of both in bf16, one after the other. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/dtype.h"

/* Instrumented and emulated kernels are never timed, and would take minutes to compile when unrolled. */
#if defined(CVY_SANITIZED) || (CVY_VEC_WIDTH > 4 && !defined(CVY_ISA_AVX2) && !defined(CVY_ISA_AVX512))
#define VEC_INLINE static inline
#define VEC_UNROLL
#else
#define VEC_INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* which would apply a count before inlining has made the loop's length known */
#pragma clang diagnostic ignored "-Wpass-failed"
#define VEC_UNROLL _Pragma("clang loop unroll(full)")
#else
#define VEC_UNROLL _Pragma("GCC unroll 32")
#endif
#endif

#define VEC_LANES CVY_VEC_WIDTH
#ifdef CVY_ISA_BF16
#define VEC_HAS_BF16_DOT 1
#else
#define VEC_HAS_BF16_DOT 0
#endif

typedef float Vec __attribute__((vector_size(VEC_LANES * 4)));
typedef uint32_t VecBits __attribute__((vector_size(VEC_LANES * 4)));
typedef float VecUnaligned __attribute__((vector_size(VEC_LANES * 4), aligned(2), may_alias));

VEC_INLINE Vec vec_zero(void) {
    return (Vec){0};
}

VEC_INLINE Vec vec_load(const float *from) {
    return *(const VecUnaligned *)from;
}

VEC_INLINE void vec_store(float *to, Vec v) {
    *(VecUnaligned *)to = v;
}

/* `condition` is the result of a comparison: vec_select((VecBits)(a > b), a, b). */
VEC_INLINE Vec vec_select(VecBits condition, Vec yes, Vec no) {
    return (Vec)((condition & (VecBits)yes) | (~condition & (VecBits)no));
}

/* Each lane rounded to bf16, in its upper half; the lower half is arbitrary. */
VEC_INLINE VecBits vec_round_bf16_bits(Vec v) {
    VecBits bits = (VecBits)v;
    VecBits is_nan = (VecBits)(v != v);
    return (VecBits)vec_select(is_nan, (Vec)(bits | 0x400000u), (Vec)(bits + 0x7fffu + (bits >> 16 & 1u)));
}

#if defined(CVY_ISA_AVX512)
#include "backend/cpu/vec/avx512.h"
#elif defined(CVY_ISA_AVX2)
#include "backend/cpu/vec/avx2.h"
#elif defined(__aarch64__) && VEC_LANES == 4
#include "backend/cpu/vec/neon.h"
#else
#include "backend/cpu/vec/portable.h"
#endif

#define VEC_ALL vec_mask(VEC_LANES)

VEC_INLINE Vec vec_relu(Vec v) {
    return vec_max(vec_zero(), v);
}

/* Elements index, index + 1, ... of a tensor in fp32, bf16 or fp16. */
VEC_INLINE Vec vec_load_as(DType dtype, const void *data, int64_t index, VecMask mask) {
    if (dtype == DTYPE_F32)
        return vec_load_f32((const float *)data + index, mask);
    if (dtype == DTYPE_BF16)
        return vec_load_bf16((const uint16_t *)data + index, mask);
    return vec_load_f16((const uint16_t *)data + index, mask);
}

VEC_INLINE void vec_store_as(DType dtype, void *data, int64_t index, Vec v, VecMask mask) {
    if (dtype == DTYPE_F32)
        vec_store_f32((float *)data + index, v, mask);
    else if (dtype == DTYPE_BF16)
        vec_store_bf16((uint16_t *)data + index, v, mask);
    else
        vec_store_f16((uint16_t *)data + index, v, mask);
}

/* What `v` reads back as after being stored. */
VEC_INLINE Vec vec_round_as(DType dtype, Vec v) {
    if (dtype == DTYPE_F32)
        return v;
    if (dtype == DTYPE_BF16)
        return (Vec)(vec_round_bf16_bits(v) & 0xffff0000u);
    uint16_t halves[VEC_LANES];
    vec_store_f16(halves, v, VEC_ALL);
    return vec_load_f16(halves, VEC_ALL);
}

VEC_INLINE float vec_sum(Vec v) {
    float sum = 0;
    for (int lane = 0; lane < VEC_LANES; lane++)
        sum += v[lane];
    return sum;
}

#if VEC_LANES == 16
#define VEC_ZIP_ORDER(i)                                                                                     \
    (i), (i) + 16, (i) + 1, (i) + 17, (i) + 2, (i) + 18, (i) + 3, (i) + 19, (i) + 4, (i) + 20, (i) + 5,      \
        (i) + 21, (i) + 6, (i) + 22, (i) + 7, (i) + 23
#elif VEC_LANES == 8
#define VEC_ZIP_ORDER(i) (i), (i) + 8, (i) + 1, (i) + 9, (i) + 2, (i) + 10, (i) + 3, (i) + 11
#else
#define VEC_ZIP_ORDER(i) (i), (i) + 4, (i) + 1, (i) + 5
#endif
/* Interleaves half of `a` and half of `b`, from lane `first` on. */
#ifdef __clang__
#define VEC_ZIP(a, b, first) __builtin_shufflevector(a, b, VEC_ZIP_ORDER(first))
#else
#define VEC_ZIP(a, b, first) __builtin_shuffle(a, b, (VecBits){VEC_ZIP_ORDER(first)})
#endif

/* The sum of the lanes, in every lane. */
VEC_INLINE Vec vec_total(Vec v) {
    VEC_UNROLL
    for (int round = 0; round < __builtin_ctz(VEC_LANES); round++)
        v = VEC_ZIP(v, v, 0) + VEC_ZIP(v, v, VEC_LANES / 2);
    return v;
}

VEC_INLINE void vec_transpose(Vec square[VEC_LANES]) {
    VEC_UNROLL
    for (int round = 0; round < __builtin_ctz(VEC_LANES); round++) {
        Vec zipped[VEC_LANES];
        VEC_UNROLL
        for (int i = 0; i < VEC_LANES / 2; i++) {
            zipped[2 * i] = VEC_ZIP(square[i], square[i + VEC_LANES / 2], 0);
            zipped[2 * i + 1] = VEC_ZIP(square[i], square[i + VEC_LANES / 2], VEC_LANES / 2);
        }
        VEC_UNROLL
        for (int i = 0; i < VEC_LANES; i++)
            square[i] = zipped[i];
    }
}
