/* Divides a matrix product among threads. The pieces depend on the shape and the thread count alone, which
 * keeps every sum in one order. */
#pragma once

#include "backend/cpu/range.h"

/* A product of [rows, depth] and [depth, columns], or the number of parts along each. */
typedef struct {
    int64_t rows, columns, depth;
} Extent;

typedef struct {
    Extent size, parts;
    int threads;
} Grid;

typedef struct {
    Range rows, columns, depth;
    int64_t row_part, depth_part;
} Piece;

/* Splits the depth into at most `most_depth_parts`, each of which needs a result of its own. Columns are
 * split between filter blocks. `repeats` is the number of such products that a piece computes. */
Grid cvy_conv_grid(Extent size, int64_t repeats, int64_t most_depth_parts, int threads);
/* Gives each thread several runs of `rows` rows or more, so that a slow thread holds up the others less. */
void cvy_conv_grid_refine(Grid *grid, int64_t rows);
Piece cvy_conv_piece(const Grid *grid, int64_t index);

static inline int64_t cvy_conv_piece_count(const Grid *grid) {
    return grid->parts.rows * grid->parts.columns * grid->parts.depth;
}

/* No piece is larger than this. */
Extent cvy_conv_largest_piece(const Grid *grid);
/* The step, a multiple of `unit`, that covers `total` in nearly equal steps of about `most` or less. */
int64_t cvy_conv_even_step(int64_t total, int64_t most, int64_t unit);
