/* The register-blocked matrix product under every convolution. It works on words of four bytes: one fp32, or,
 * in a paired product, two bf16 that follow each other in depth. */
#pragma once

#include "backend/cpu/conv/lookahead.h"
#include "backend/cpu/kernel_set.h"
#include "backend/cpu/vec/vec.h"

#define cvy_conv_multiply_panel CVY_ISA_SYMBOL(cvy_conv_multiply_panel)
#define cvy_conv_multiply CVY_ISA_SYMBOL(cvy_conv_multiply)

enum {
    BLOCK = CONV_FILTER_BLOCK,
    TILE_ROWS = 6,
    TILE_VECTORS = VEC_REGISTERS / 8,
    TILE_COLUMNS = TILE_VECTORS * VEC_LANES
};

/* C = A B, or C += A B. Columns are computed in whole vectors, so B and C are padded to a block. */
typedef struct {
    const float *a; /* A[i][d] is a[i * a_row + d * a_step] */
    int64_t a_row, a_step;
    const float *b; /* B[d][j] is b[j / BLOCK * b_block + d * b_step + j % BLOCK] */
    int64_t b_step, b_block;
    float *c; /* C[i][j] is c[j / BLOCK * c_block + i * c_row + j % BLOCK] */
    int64_t c_row, c_block;
    int64_t depth; /* in words */
    bool paired, accumulate;
} Product;

static inline bool multiplies_pairs(DType dtype) {
    return VEC_HAS_BF16_DOT && dtype == DTYPE_BF16;
}

static inline int64_t word_count(int64_t elements, bool paired) {
    return paired ? (elements + 1) / 2 : elements;
}

static inline int64_t tile_count(int64_t rows, int64_t columns) {
    return cvy_ceil_div(rows, TILE_ROWS) * cvy_ceil_div(columns, TILE_COLUMNS);
}

/* An odd number of cache lines, so that rows fall into different sets, with a vector to spare. */
static inline int64_t padded_stride(int64_t words) {
    return (cvy_ceil_div(words + BLOCK, BLOCK) | 1) * BLOCK;
}

/* A part of C that is at most one tile wide goes to `to`. */
void cvy_conv_multiply_panel(const Product *product, Range rows, Range columns, float *to, Lookahead *ahead);
void cvy_conv_multiply(const Product *product, int64_t rows, int64_t columns, Lookahead *ahead);
