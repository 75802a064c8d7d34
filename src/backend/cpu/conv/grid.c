#include "backend/cpu/conv/grid.h"

#include "backend/cpu/kernel_set.h"
#include "base/sizes.h"

/* In multiply-adds: the least work that is worth a thread, and the cost of moving one element. */
enum { THREAD_WORK = 32768, PACKING_COST = 8, MERGING_COST = 24 };
enum { MOST_RUNS_PER_THREAD = 8 };

static double piece_cost(const Grid *grid) {
    Extent piece = cvy_conv_largest_piece(grid);
    double rows = (double)piece.rows, columns = (double)piece.columns;
    double cost = (double)piece.depth * (rows * columns + PACKING_COST * (rows + columns));
    return cost + (grid->parts.depth > 1 ? MERGING_COST * rows * columns : 0);
}

Grid cvy_conv_grid(Extent size, int64_t repeats, int64_t most_depth_parts, int threads) {
    double work = (double)size.rows * (double)size.columns * (double)size.depth * (double)repeats;
    if (work < (double)threads * THREAD_WORK)
        threads = 1 + (int)(work / THREAD_WORK);
    Grid best = {size, {1, 1, 1}, 1};
    double least = piece_cost(&best);
    int64_t blocks = cvy_ceil_div(size.columns, CONV_FILTER_BLOCK);
    for (int64_t depth = 1; depth <= cvy_min(cvy_min(threads, most_depth_parts), size.depth); depth++) {
        for (int64_t columns = 1; columns <= cvy_min(threads / depth, blocks); columns++) {
            int64_t rows = cvy_min(threads / depth / columns, size.rows);
            Grid grid = {size, {rows, columns, depth}, (int)(rows * columns * depth)};
            double cost = piece_cost(&grid);
            if (cost < least) {
                least = cost;
                best = grid;
            }
        }
    }
    return best;
}

void cvy_conv_grid_refine(Grid *grid, int64_t rows) {
    if (grid->threads > 1)
        grid->parts.rows *=
            cvy_max(1, cvy_min(grid->size.rows / grid->parts.rows / rows, MOST_RUNS_PER_THREAD));
}

Piece cvy_conv_piece(const Grid *grid, int64_t index) {
    Extent size = grid->size, parts = grid->parts;
    Piece piece = {.row_part = index / parts.columns % parts.rows,
                   .depth_part = index / parts.columns / parts.rows};
    piece.rows = cvy_range_share(size.rows, 1, parts.rows, piece.row_part);
    piece.columns = cvy_range_share(size.columns, CONV_FILTER_BLOCK, parts.columns, index % parts.columns);
    piece.depth = cvy_range_share(size.depth, 1, parts.depth, piece.depth_part);
    return piece;
}

Extent cvy_conv_largest_piece(const Grid *grid) {
    return (Extent){cvy_ceil_div(grid->size.rows, grid->parts.rows),
                    cvy_round_up(cvy_ceil_div(grid->size.columns, grid->parts.columns), CONV_FILTER_BLOCK),
                    cvy_ceil_div(grid->size.depth, grid->parts.depth)};
}

int64_t cvy_conv_even_step(int64_t total, int64_t most, int64_t unit) {
    return total <= 0 ? unit : cvy_round_up(cvy_ceil_div(total, cvy_ceil_div(total, most)), unit);
}
