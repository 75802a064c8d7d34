/* A convolution's input as a matrix with a row for each place of the window. Rows are gathered a block at a
 * time, and the prologue is applied on the way. */
#pragma once

#include "backend/cpu/conv/multiply.h"
#include "backend/cpu/stages/stages.h"

#define cvy_conv_patches CVY_ISA_SYMBOL(cvy_conv_patches)
#define cvy_conv_gather CVY_ISA_SYMBOL(cvy_conv_gather)
#define cvy_conv_gather_ahead CVY_ISA_SYMBOL(cvy_conv_gather_ahead)

enum { MOST_GATHERED_ROWS = 320, MOST_PAIRED_DEPTH = 512 };

/* One of the two directions of an image. At place p, tap t reads the input at p * step + origin + t *
 * spacing, meets the filter at filter_first + t * filter_step, and counts towards the output at p *
 * output_step + output_first. */
typedef struct {
    int64_t places, taps, step, origin, spacing;
    int64_t filter_first, filter_step;
    int64_t output_first, output_step;
} TapAxis;

/* Row (n * y.places + place_y) * x.places + place_x holds channel c of tap (r, s) at depth
 * (r * x.taps + s) * tap_depth + c. */
typedef struct {
    const TensorSpec *tensor;
    View input;
    Prologue prologue;
    TapAxis y, x;
    int64_t tap_depth; /* the channels, or one more so that no bf16 pair straddles two taps */
    int64_t rows, depth;
    bool is_pointwise;
} Patches;

typedef enum {
    GATHER_FLOATS,
    GATHER_DEPTH_PAIRS, /* bf16 */
    GATHER_ROW_PAIRS    /* bf16, with rows 2i and 2i + 1 interleaved */
} GatherFormat;

/* The data gradient of a strided convolution is several dense ones, each for a lattice of its pixels. */
static inline int64_t phase_count(const NodeSpec *spec) {
    const Window *window = &spec->attributes.window;
    return spec->op == OP_CONV_DATA_GRAD ? window->stride_y * window->stride_x : 1;
}

/* Whether each patch is the pixel of the same number. */
static inline bool is_pointwise(const NodeSpec *spec) {
    const Window *window = &spec->attributes.window;
    const TensorSpec *x = &spec->operands[ROLE_X],
                     *y = &spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT];
    return window->height == 1 && window->width == 1 && window->stride_y == 1 && window->stride_x == 1 &&
           window->pad_top == 0 && window->pad_left == 0 && x->h == y->h && x->w == y->w;
}

/* Whether the input is its own patch matrix. */
static inline bool is_own_patches(const NodeSpec *spec) {
    return is_pointwise(spec) && !prologue_of(spec, NULL).features;
}

#if VEC_HAS_BF16_DOT
/* Makes words of rows 2i and 2i + 1 of a bf16 matrix. Word (i, j) goes to to[i * stride + j / BLOCK *
 * block_words + j % BLOCK]. */
static inline void interleave_rows(const View *from, Range rows, Range columns, float *to, int64_t stride,
                                   int64_t block_words) {
    const int64_t length = cvy_range_size(columns), step = from->stride;
    const uint16_t *low = (const uint16_t *)from->data + rows.begin * step + columns.begin;
    for (int64_t row = rows.begin; row < rows.end; row += 2, low += 2 * step, to += stride) {
        float *block = to;
        int64_t j = 0;
        for (; row + 1 < rows.end && j + STRIP * BLOCK <= length; j += STRIP * BLOCK) {
            VEC_UNROLL
            for (int i = 0; i < STRIP * BLOCK; i += BLOCK, block += block_words)
                vec_store(block, vec_load_pairs(low + j + i, low + step + j + i, VEC_ALL));
        }
        for (; j < length; j += BLOCK, block += block_words)
            vec_store(block, row + 1 < rows.end
                                 ? vec_load_pairs(low + j, low + step + j, vec_mask(length - j))
                                 : (Vec)((VecBits)vec_load_bf16(low + j, vec_mask(length - j)) >> 16));
    }
}
#endif

/* `operands` may be NULL while planning. */
Patches cvy_conv_patches(const NodeSpec *spec, void *const *operands, int64_t phase, bool paired);
/* Rows lie `stride` words apart, which must leave a vector to spare after each. */
void cvy_conv_gather(const Patches *patches, Range rows, Range depth, GatherFormat format, float *to,
                     int64_t stride);
void cvy_conv_gather_ahead(const Patches *patches, Range rows, Range depth, Lookahead *ahead);
