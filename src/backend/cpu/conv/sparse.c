#include "backend/cpu/conv/sparse.h"

#include <assert.h>

enum { SAMPLE_LINES = 4 };

/* Measured on a Zen 5, in terms of a dense product: of a term, and of beginning and ending a row's slice. */
#define TERM_COST 1.2
#define SLICE_COST 6

static unsigned nonzero_lanes(const float *from, int64_t count) {
    return vec_nonzero_bits(vec_load_f32(from, vec_mask(count)));
}

static bool has_enough_zeros(const Product *product, int64_t rows, int64_t slice_depth) {
    const bool by_rows = product->a_step == 1;
    const int64_t lines = by_rows ? rows : product->depth, length = by_rows ? product->depth : rows;
    int64_t terms = 0;
    for (int i = 0; i < SAMPLE_LINES; i++) {
        const float *line = product->a + lines * (2 * i + 1) / (2 * SAMPLE_LINES) *
                                             (by_rows ? product->a_row : product->a_step);
        for (int64_t at = 0; at < length; at += VEC_LANES)
            terms += __builtin_popcount(nonzero_lanes(line + at, length - at));
    }
    const double density = (double)terms / (double)(SAMPLE_LINES * length), depth = (double)product->depth;
    return TERM_COST * density * depth + SLICE_COST * (double)cvy_ceil_div(product->depth, slice_depth) <
           depth;
}

static void mark_along_rows(const Product *product, int64_t rows, Range depth, uint64_t *marks) {
    const int64_t count = cvy_range_size(depth);
    for (int64_t i = 0; i < rows; i++) {
        const float *a = product->a + i * product->a_row + depth.begin;
        uint64_t bits = 0;
        if (count == MOST_SLICE_DEPTH) {
            VEC_UNROLL
            for (int d = 0; d < MOST_SLICE_DEPTH; d += VEC_LANES)
                bits |= (uint64_t)vec_nonzero_bits(vec_load(a + d)) << d;
        } else {
            for (int64_t d = 0; d < count; d += VEC_LANES)
                bits |= (uint64_t)nonzero_lanes(a + d, count - d) << d;
        }
        marks[i] = bits;
    }
}

/* Each lane gathers the bits of one row, so nothing is transposed. */
static void mark_across_rows(const Product *product, int64_t rows, Range depth, uint64_t *marks) {
    for (int64_t i = 0; i < rows; i += VEC_LANES) {
        const VecMask mask = vec_mask(rows - i);
        VecBits halves[2];
        for (int half = 0; half < 2; half++) {
            const Range part = cvy_range_from(depth.begin + 32 * half, 32, depth.end);
            VecBits bits = {0};
            for (int64_t d = part.end - 1; d >= part.begin; d--)
                bits += bits - (VecBits)(vec_load_f32(product->a + d * product->a_step + i, mask) != 0);
            halves[half] = bits;
        }
        for (int64_t lane = 0; lane < cvy_min(VEC_LANES, rows - i); lane++)
            marks[i + lane] = halves[0][lane] | (uint64_t)halves[1][lane] << 32;
    }
}

bool cvy_conv_find_nonzeros(const Product *product, int64_t rows, int64_t slice_depth, Nonzeros *nonzeros) {
    if (slice_depth == 0 || product->depth == 0 || !has_enough_zeros(product, rows, slice_depth))
        return false;
    nonzeros->rows = rows;
    nonzeros->slice_depth = slice_depth;
    nonzeros->slices = cvy_ceil_div(product->depth, slice_depth);
    assert(rows * nonzeros->slices <= MOST_MARKS);
    for (int64_t slice = 0; slice < nonzeros->slices; slice++)
        (product->a_step == 1 ? mark_along_rows : mark_across_rows)(
            product, rows, cvy_range_from(slice * slice_depth, slice_depth, product->depth),
            nonzeros->marks + slice * rows);
    return true;
}

#define EACH_VECTOR(v)                                                                                       \
    VEC_UNROLL for (int v = 0; v < PANEL_VECTORS; v++) /* NOLINT(bugprone-macro-parentheses) */

VEC_INLINE int64_t vector_offset(int v, int64_t block_words) {
    return v * VEC_LANES / BLOCK * block_words + v * VEC_LANES % BLOCK;
}

/* B's rows are a block apart. */
VEC_INLINE void multiply_rows(const Product p, const uint64_t *marks, int64_t rows, Lookahead *ahead) {
    const float *a = p.a, *b[PANEL_VECTORS];
    float *c = p.c;
    EACH_VECTOR(v) b[v] = p.b + vector_offset(v, p.b_block);
    for (const uint64_t *end = marks + rows; marks != end; marks++, a += p.a_row, c += p.c_row) {
        Vec sums[PANEL_VECTORS];
        lookahead_fetch(ahead, ahead->per_tile);
        if (p.accumulate) {
            EACH_VECTOR(v) sums[v] = vec_load(c + vector_offset(v, p.c_block));
        } else {
            EACH_VECTOR(v) sums[v] = vec_zero();
        }
        for (uint64_t bits = *marks; bits; bits &= bits - 1) {
            const int64_t d = __builtin_ctzll(bits);
            const Vec value = vec_splat(a[d * p.a_step]);
            EACH_VECTOR(v) sums[v] = vec_fma(value, vec_load(b[v] + d * BLOCK), sums[v]);
        }
        EACH_VECTOR(v) vec_store(c + vector_offset(v, p.c_block), sums[v]);
    }
}

void cvy_conv_multiply_slice(const Product *product, const Nonzeros *nonzeros, int64_t slice, Range rows,
                             int64_t column, float *to, Lookahead *ahead) {
    _Alignas(LINE_BYTES) float copy[MOST_SLICE_DEPTH * PANEL_COLUMNS];
    const Range depth = cvy_range_from(slice * nonzeros->slice_depth, nonzeros->slice_depth, product->depth);
    const uint64_t *marks = nonzeros->marks + slice * nonzeros->rows + rows.begin;
    Product part = *product;
    part.a += rows.begin * part.a_row + depth.begin * part.a_step;
    part.b += column / BLOCK * part.b_block + depth.begin * part.b_step;
    part.c = to;
    part.accumulate |= slice > 0;
    if (part.b_step == BLOCK) {
        multiply_rows(part, marks, cvy_range_size(rows), ahead);
        return;
    }
    /* Rows that lie far apart would share few of the cache's sets. */
    for (int64_t d = 0; d < cvy_range_size(depth); d++) {
        EACH_VECTOR(v)
        vec_store(copy + d * BLOCK + vector_offset(v, MOST_SLICE_DEPTH * BLOCK),
                  vec_load(part.b + d * part.b_step + vector_offset(v, part.b_block)));
    }
    part.b = copy;
    part.b_block = MOST_SLICE_DEPTH * BLOCK;
    multiply_rows(part, marks, cvy_range_size(rows), ahead);
}
