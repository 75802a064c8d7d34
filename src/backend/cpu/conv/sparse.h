/* The product without the zeros of A, which are half of what a ReLU gives. One row of A is taken at a time,
 * so every multiply-add loads its own B: a slice of a panel of B must lie in the first-level cache. */
#pragma once

#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/multiply.h"

#define cvy_conv_find_nonzeros CVY_ISA_SYMBOL(cvy_conv_find_nonzeros)
#define cvy_conv_multiply_slice CVY_ISA_SYMBOL(cvy_conv_multiply_slice)

enum {
    PANEL_VECTORS = 8, /* as many sums as two multiply-add units have under way */
    PANEL_COLUMNS = PANEL_VECTORS * VEC_LANES,
    MOST_SLICE_DEPTH = 64,
    MOST_MARKS = 4096 /* rows times slices */
};

/* The depth of a slice; 0 where a product of these columns never skips. With four lanes it would be slower.
 */
static inline int64_t sparse_slice_depth(ConvCall call, int64_t columns) {
    if (call.settings.no_zero_skipping || call.paired || VEC_LANES < 8 || columns < PANEL_COLUMNS)
        return 0;
    const bool fits = MOST_SLICE_DEPTH * PANEL_COLUMNS * 6 <= call.settings.first_cache_bytes;
    return fits ? MOST_SLICE_DEPTH : MOST_SLICE_DEPTH / 2;
}

typedef struct {
    int64_t rows, slice_depth, slices;
    uint64_t marks[MOST_MARKS]; /* bit d of marks[s * rows + i]: A[i][s * slice_depth + d] is not zero */
} Nonzeros;

/* Gives false, and finds nothing, where a sample of A has too few zeros to repay skipping them. Either A's
 * rows or its columns must be dense. */
bool cvy_conv_find_nonzeros(const Product *product, int64_t rows, int64_t slice_depth, Nonzeros *nonzeros);
/* One slice's terms of the panel that begins at `column`. Row rows.begin goes to `to`. Each row fetches one
 * share of the list. */
void cvy_conv_multiply_slice(const Product *product, const Nonzeros *nonzeros, int64_t slice, Range rows,
                             int64_t column, float *to, Lookahead *ahead);
