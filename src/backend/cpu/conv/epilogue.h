/* The epilogue of ops.h, applied to a few pixels at a time while they are in the first-level cache. */
#pragma once

#include "backend/cpu/conv/multiply.h"

#define cvy_conv_epilogue CVY_ISA_SYMBOL(cvy_conv_epilogue)
#define cvy_conv_finish CVY_ISA_SYMBOL(cvy_conv_finish)
#define cvy_conv_finish_ahead CVY_ISA_SYMBOL(cvy_conv_finish_ahead)
#define cvy_conv_merge_sums CVY_ISA_SYMBOL(cvy_conv_merge_sums)

/* One piece's sums for a vector of channels. Moments are taken about the first value seen, so that a large
 * mean does not swamp the variance. */
typedef struct {
    Vec pivot, deviations, squares;
    Vec gradients, products;
    int64_t count;
} ChannelSums;

enum {
    STAGE_COEF = 1 << 0,
    STAGE_EARLY_GATE = 1 << 1,
    STAGE_ADDEND = 1 << 2,
    STAGE_ADDEND_COEF = 1 << 3,
    STAGE_RELU = 1 << 4,
    STAGE_LATE_GATE = 1 << 5,
    STAGE_GATE_COEF = 1 << 6,
    STAGE_MOMENTS = 1 << 7,
    STAGE_GRAD_SUMS = 1 << 8
};

typedef struct {
    void *data; /* NULL where the operand is absent */
    int64_t stride;
} Operand;

typedef struct {
    const NodeSpec *spec;
    Operand result, coef, addend, addend_coef, gate, gate_coef, bn_input, bn_moments;
    unsigned stages;

    bool streams;      /* the result is too large to be read back from a cache */
    ChannelSums *sums; /* or NULL */
} Epilogue;

/* The words of scratch that hold the sums of all pieces. */
static inline int64_t sums_words(const NodeSpec *spec, const Grid *grid) {
    if (!cvy_spec_has(spec, ROLE_MOMENTS) && !cvy_spec_has(spec, ROLE_GRAD_SUMS))
        return 0;
    return cvy_round_up(grid->parts.rows * cvy_ceil_div(grid->size.columns, VEC_LANES) *
                            (int64_t)sizeof(ChannelSums) / 4,
                        BLOCK);
}

/* Begins a piece, and clears its share of `sums`. */
Epilogue cvy_conv_epilogue(const NodeSpec *spec, void *const *operands, void *sums, const Piece *piece);
/* values[i * stride + j] belongs to pixels[i] and channel columns.begin + j, and is padded to a vector. */
void cvy_conv_finish(const Epilogue *epilogue, const float *values, int64_t stride, const int64_t *pixels,
                     int64_t count, Range columns);
void cvy_conv_finish_ahead(const Epilogue *epilogue, Range pixels, Range columns, Lookahead *ahead);
/* Called by all members after their last piece. */
void cvy_conv_merge_sums(const NodeSpec *spec, void *const *operands, const void *sums, const Grid *grid,
                         const TeamMember *member);
