#include "backend/cpu/conv/indirect.h"

#define EACH(i, count) VEC_UNROLL for (int i = 0; i < (count); i++) /* NOLINT(bugprone-macro-parentheses) */

/* Each row needs a pointer, and x86 has registers for few more. */
enum { MOST_ROWS = 8, MOST_WIDE_ROWS = 6 };

VEC_INLINE void multiply_rows(int rows, int vectors, bool lanewise, const IndirectProduct *restrict product,
                              int64_t first) {
    const float *a[MOST_ROWS], *b = product->b;
    Vec sums[MOST_ROWS][MOST_BUNDLE_VECTORS];
    EACH(i, rows) {
        a[i] = product->a + product->rows[first + i];
        __asm__("" : "+r"(a[i])); /* or the compiler adds up each address anew */
        EACH(v, vectors) sums[i][v] = vec_zero();
    }
    for (const int32_t *step = product->steps, *end = step + product->depth; step != end;
         step++, b += product->b_step) {
        const int64_t at = *step;
        Vec columns[MOST_BUNDLE_VECTORS];
        EACH(v, vectors) columns[v] = vec_load(b + v * VEC_LANES);
        EACH(i, rows) {
            EACH(v, vectors)
            sums[i][v] = vec_fma(lanewise ? vec_load(a[i] + at + v * VEC_LANES) : vec_splat(a[i][at]),
                                 columns[v], sums[i][v]);
        }
    }
    float *c = product->c + first * product->c_row;
    EACH(i, rows) {
        if (product->accumulate) {
            EACH(v, vectors) sums[i][v] += vec_load(c + v * VEC_LANES);
        }
        EACH(v, vectors) vec_store(c + v * VEC_LANES, sums[i][v]);
        c += product->c_row;
    }
}

/* The last two tiles share their rows evenly, since a low one would wait for its own sums. */
VEC_INLINE void multiply_all(int vectors, bool lanewise, const IndirectProduct *restrict product,
                             Lookahead *ahead) {
    const int most = vectors == 1 ? MOST_ROWS : MOST_WIDE_ROWS;
    for (int64_t first = 0, rows; first < product->row_count; first += rows) {
        const int64_t left = product->row_count - first;
        rows = left >= 2 * most ? most : left > most ? (left + 1) / 2 : left;
        lookahead_fetch(ahead, ahead->per_tile);
        if (rows == most) {
            multiply_rows(most, vectors, lanewise, product, first);
            continue;
        }
        EACH(height, most) {
            if (height > 0 && rows == height)
                multiply_rows(height, vectors, lanewise, product, first);
        }
    }
}

void cvy_conv_multiply_indirect(const IndirectProduct *restrict product, Lookahead *ahead) {
    if (product->vectors == MOST_BUNDLE_VECTORS && product->lanewise)
        multiply_all(MOST_BUNDLE_VECTORS, true, product, ahead);
    else if (product->vectors == MOST_BUNDLE_VECTORS || MOST_BUNDLE_VECTORS == 1)
        multiply_all(MOST_BUNDLE_VECTORS, false, product, ahead);
    else
        multiply_all(1, false, product, ahead);
}
