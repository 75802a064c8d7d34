/* The resize kernels for AVX2. A weight is split into two halves of 11 bits, so that the 16-bit multiply-add
 * takes two taps at once and still gives the exact 22-bit sum. */
#include "data/image/resize.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))

enum { LOW_BITS = WEIGHT_BITS / 2 };

typedef struct {
    __m256i high, low;
} Split;

/* Two weights, as a pair of 16-bit numbers in every lane. */
AVX2 static inline Split split_weights(const int32_t *weights) {
    int64_t both;
    memcpy(&both, weights, sizeof both);
    __m256i wide = _mm256_set1_epi64x(both);
    __m256i high = _mm256_srai_epi32(wide, LOW_BITS);
    __m256i low = _mm256_and_si256(wide, _mm256_set1_epi32((1 << LOW_BITS) - 1));
    return (Split){_mm256_packs_epi32(high, high), _mm256_packs_epi32(low, low)};
}

AVX2 static inline Split no_sum(void) {
    return (Split){_mm256_setzero_si256(), _mm256_set1_epi32(1 << (WEIGHT_BITS - 1))};
}

AVX2 static inline Split add_pairs(Split sum, __m256i pairs, Split weights) {
    return (Split){_mm256_add_epi32(sum.high, _mm256_madd_epi16(pairs, weights.high)),
                   _mm256_add_epi32(sum.low, _mm256_madd_epi16(pairs, weights.low))};
}

AVX2 static inline __m256i finish(Split sum) {
    return _mm256_srai_epi32(_mm256_add_epi32(_mm256_slli_epi32(sum.high, LOW_BITS), sum.low), WEIGHT_BITS);
}

/* Two neighbouring pixels of two rows, channel by channel, with a row in each half of the vector. */
AVX2 static inline __m256i load_pairs(const uint8_t *first_row, const uint8_t *second_row) {
    const __m128i order = _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
    __m256i rows =
        _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)first_row)),
                                _mm_loadu_si128((const __m128i *)second_row), 1);
    return _mm256_shuffle_epi8(rows, _mm256_broadcastsi128_si256(order));
}

static inline void store_pixel(uint8_t *to, int32_t pixel) {
    memcpy(to, &pixel, sizeof pixel);
}

AVX2 static void across(const Taps *taps, const uint8_t *const *from, uint8_t *const *to) {
    const uint8_t *from0 = from[0], *from1 = from[1], *from2 = from[2], *from3 = from[3];
    uint8_t *to0 = to[0], *to1 = to[1], *to2 = to[2], *to3 = to[3];
    const Taps table = *taps; /* a copy that byte stores cannot alias */
    for (int64_t x = 0; x < table.spans.count; x++) {
        TapSpan span = table.spans.items[x];
        const int32_t *weights = table.weights.items + x * table.stride;
        int64_t at = (int64_t)(span.begin - table.begin) * 3;
        Split upper = no_sum(), lower = no_sum();
        for (int tap = 0; tap < span.count; tap += 2, at += 6) {
            Split pair = split_weights(weights + tap);
            upper = add_pairs(upper, load_pairs(from0 + at, from1 + at), pair);
            lower = add_pairs(lower, load_pairs(from2 + at, from3 + at), pair);
        }
        __m256i words = _mm256_packs_epi32(finish(upper), finish(lower));
        __m256i bytes = _mm256_packus_epi16(words, words);
        __m128i even = _mm256_castsi256_si128(bytes), odd = _mm256_extracti128_si256(bytes, 1);
        store_pixel(to0 + x * 3, _mm_cvtsi128_si32(even));
        store_pixel(to1 + x * 3, _mm_cvtsi128_si32(odd));
        store_pixel(to2 + x * 3, _mm_extract_epi32(even, 1));
        store_pixel(to3 + x * 3, _mm_extract_epi32(odd, 1));
    }
}

AVX2 static void down(const uint8_t *from, int64_t stride, const int32_t *weights, int count, uint8_t *to,
                      int64_t row_bytes) {
    const __m256i zero = _mm256_setzero_si256();
    int64_t at = 0;
    for (; at + 32 <= row_bytes; at += 32) {
        Split first = no_sum(), second = no_sum(), third = no_sum(), fourth = no_sum();
        for (int tap = 0; tap < count; tap += 2) {
            const uint8_t *row = from + tap * stride + at;
            __m256i above = _mm256_loadu_si256((const __m256i *)row);
            __m256i below = _mm256_loadu_si256((const __m256i *)(tap + 1 < count ? row + stride : row));
            __m256i left = _mm256_unpacklo_epi8(above, below), right = _mm256_unpackhi_epi8(above, below);
            Split pair = split_weights(weights + tap);
            first = add_pairs(first, _mm256_unpacklo_epi8(left, zero), pair);
            second = add_pairs(second, _mm256_unpackhi_epi8(left, zero), pair);
            third = add_pairs(third, _mm256_unpacklo_epi8(right, zero), pair);
            fourth = add_pairs(fourth, _mm256_unpackhi_epi8(right, zero), pair);
        }
        _mm256_storeu_si256((__m256i *)(to + at),
                            _mm256_packus_epi16(_mm256_packs_epi32(finish(first), finish(second)),
                                                _mm256_packs_epi32(finish(third), finish(fourth))));
    }
    if (at < row_bytes)
        cvy_resize_portable.down(from + at, stride, weights, count, to + at, row_bytes - at);
}

const ResizeKernels *cvy_resize_avx2(void) {
    static const ResizeKernels kernels = {across, down};
    return __builtin_cpu_supports("avx2") ? &kernels : NULL;
}

#else

const ResizeKernels *cvy_resize_avx2(void) {
    return NULL;
}

#endif
