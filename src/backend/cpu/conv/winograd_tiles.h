/* Moves feature maps and filters to and from the Winograd domain, where a convolution is one matrix product
 * for each of 36 points. A tile is 4x4 pixels of the output, and tiles are numbered through all images. */
#pragma once

#include "backend/cpu/conv/epilogue.h"
#include "backend/cpu/conv/filters.h"
#include "backend/cpu/conv/winograd_math.h"

#define cvy_winograd_inputs CVY_ISA_SYMBOL(cvy_winograd_inputs)
#define cvy_winograd_inputs_ahead CVY_ISA_SYMBOL(cvy_winograd_inputs_ahead)
#define cvy_winograd_filters CVY_ISA_SYMBOL(cvy_winograd_filters)
#define cvy_winograd_outputs CVY_ISA_SYMBOL(cvy_winograd_outputs)
#define cvy_winograd_tile_pixels CVY_ISA_SYMBOL(cvy_winograd_tile_pixels)
#define cvy_winograd_output_grads CVY_ISA_SYMBOL(cvy_winograd_output_grads)
#define cvy_winograd_filter_grads CVY_ISA_SYMBOL(cvy_winograd_filter_grads)

enum { TILE_PIXELS = WINOGRAD_OUTPUTS * WINOGRAD_OUTPUTS, WINOGRAD_SPAN = 64 };

/* 36 matrices. Element (i, j) of point p is data[p * point + i * row + j / BLOCK * block + j % BLOCK]. */
typedef struct {
    float *data;
    int64_t point, row, block, words;
} Stack;

/* With all points of a tile together, so that a transform runs through memory in order. */
static inline Stack stack_of_tiles(int64_t tiles, int64_t columns) {
    int64_t point = cvy_round_up(columns, BLOCK), row = padded_stride(WINOGRAD_POINTS * point);
    return (Stack){NULL, point, row, BLOCK, tiles * row};
}

/* As a Product's A. */
static inline Stack stack_of_rows(int64_t rows, int64_t columns) {
    int64_t row = (cvy_ceil_div(columns, BLOCK) | 1) * BLOCK;
    int64_t point = padded_stride(rows * row);
    return (Stack){NULL, point, row, BLOCK, WINOGRAD_POINTS * point};
}

/* As a Product's B or C. */
static inline Stack stack_of_blocks(int64_t rows, int64_t columns) {
    int64_t block = (rows | 1) * BLOCK;
    int64_t point = padded_stride(block * cvy_ceil_div(columns, BLOCK));
    return (Stack){NULL, point, BLOCK, block, WINOGRAD_POINTS * point};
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

static inline int64_t winograd_tile_count(const Patches *patches) {
    return patches->tensor->n * cvy_ceil_div(patches->y.places, WINOGRAD_OUTPUTS) *
           cvy_ceil_div(patches->x.places, WINOGRAD_OUTPUTS);
}

/* A stack's first row and column stand for the beginnings of the ranges. */
void cvy_winograd_inputs(const Patches *patches, Range tiles, Range channels, Stack to);
void cvy_winograd_inputs_ahead(const Patches *patches, Range tiles, Range channels, Lookahead *ahead);
void cvy_winograd_filters(const Filters *filters, Range depth, Range columns, Stack to);
/* Runs the epilogue on at most WINOGRAD_SPAN columns. */
void cvy_winograd_outputs(const Patches *patches, Stack from, Range tiles, Range columns,
                          const Epilogue *epilogue);
/* Lists the output pixels of a tile, and returns their number. */
int64_t cvy_winograd_tile_pixels(const Patches *patches, int64_t tile, int64_t pixels[TILE_PIXELS]);

void cvy_winograd_output_grads(const Patches *patches, const TensorSpec *shape, const void *dy, Range tiles,
                               Range columns, Stack to);
/* Adds to a gradient in the stored layout. */
void cvy_winograd_filter_grads(Stack from, Range channels, Range columns, const TensorSpec *shape,
                               float *gradient);
