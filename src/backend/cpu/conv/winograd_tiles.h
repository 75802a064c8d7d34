/* In the Winograd domain a 3x3 convolution is one matrix product for each point of a tile. A tile is a square
 * of the output, and tiles are numbered through all images. There are two forms: F(4x4, 3x3) on fp32
 * operands, and F(2x2, 3x3), which rounds little enough to have them in bf16. */
#pragma once

#include "backend/cpu/conv/patches.h"

#define cvy_winograd_locate CVY_ISA_SYMBOL(cvy_winograd_locate)
#define cvy_winograd_new_pixels CVY_ISA_SYMBOL(cvy_winograd_new_pixels)

enum { MOST_TILES = 256 }; /* in one block */

/* The side of a tile's output. Its input is two larger. */
static inline int tile_outputs(bool paired) {
    return paired ? 2 : 4;
}

static inline int tile_points(bool paired) {
    return (tile_outputs(paired) + 2) * (tile_outputs(paired) + 2);
}

static inline int64_t winograd_tile_count(const Patches *patches, bool paired) {
    return patches->tensor->n * cvy_ceil_div(patches->y.places, tile_outputs(paired)) *
           cvy_ceil_div(patches->x.places, tile_outputs(paired));
}

typedef struct {
    int64_t input, output; /* the top left pixels; the input's may be padding */
    uint8_t rows, columns; /* a bit for each line of the input that is not padding */
    uint8_t height, width; /* of the part that lies within the output */
} Tile;

/* A block's tiles come in this order: those of full height alone, of full size, of full width alone, the
 * rest. */
enum { TILE_KINDS = 4 };

typedef struct {
    const Patches *patches;
    bool paired;
    int64_t count, kind_begins[TILE_KINDS];
    Tile tiles[MOST_TILES];
} TileBlock;

/* The last point of each line, which stands for infinity, serves only a full tile's last output. */
static inline Range tiles_with_point(const TileBlock *block, int64_t point) {
    const int side = tile_outputs(block->paired) + 2;
    const bool in_last_row = point >= side * (side - 1),
               in_last_column = block->paired ? point % 4 == 3 : point % 6 == 5;
    return (Range){in_last_column ? block->kind_begins[1] : 0, in_last_row      ? block->kind_begins[2]
                                                               : in_last_column ? block->kind_begins[3]
                                                                                : block->count};
}

void cvy_winograd_locate(const Patches *patches, bool paired, Range tiles, TileBlock *block);
/* The pixels of the input or output that these tiles touch and earlier rows of tiles did not. */
Range cvy_winograd_new_pixels(const Patches *patches, bool paired, Range tiles, bool of_input);

/* A matrix for each point. Word (i, j) of point p is data[p * point + i * row + j / BLOCK * block + j %
 * BLOCK]. */
typedef struct {
    float *data;
    int64_t point, row, block, words;
} Stack;

/* With all points of a row together, so that a transform runs through memory in order. */
static inline Stack stack_of_tiles(int64_t points, int64_t rows, int64_t columns) {
    int64_t point = cvy_round_up(columns, BLOCK), row = padded_stride(points * point);
    return (Stack){NULL, point, row, BLOCK, rows * row};
}

/* As a Product's A. */
static inline Stack stack_of_rows(int64_t points, int64_t rows, int64_t columns) {
    int64_t row = (cvy_ceil_div(columns, BLOCK) | 1) * BLOCK, point = padded_stride(rows * row);
    return (Stack){NULL, point, row, BLOCK, points * point};
}

/* As a Product's B or C. */
static inline Stack stack_of_blocks(int64_t points, int64_t rows, int64_t columns) {
    int64_t block = (rows | 1) * BLOCK, point = padded_stride(block * cvy_ceil_div(columns, BLOCK));
    return (Stack){NULL, point, BLOCK, block, points * point};
}

static inline float *stack_at(Stack stack, int64_t row, int64_t column) {
    return stack.data + row * stack.row + (uint64_t)column / BLOCK * stack.block + (uint64_t)column % BLOCK;
}

/* Lists the matrix that follows the one at `matrix`. */
static inline void list_next_matrix(Stack stack, const float *matrix, int64_t rows, int64_t columns,
                                    Lookahead *ahead) {
    if (stack.row == BLOCK)
        for (int64_t block = 0; block * BLOCK < columns; block++)
            lookahead_add(ahead, matrix + stack.point + block * stack.block, rows * BLOCK * 4);
    else
        for (int64_t row = 0; row < rows; row++)
            lookahead_add(ahead, matrix + stack.point + row * stack.row, columns * 4);
}
