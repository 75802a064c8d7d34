/* Takes a convolution's products through the epilogue, a few pixels at a time, while they are in the
 * first-level cache. Each piece of the grid has sums of its own. */
#pragma once

#include "backend/cpu/conv/multiply.h"
#include "backend/cpu/stages/stages.h"

#define cvy_conv_epilogue CVY_ISA_SYMBOL(cvy_conv_epilogue)
#define cvy_conv_finish CVY_ISA_SYMBOL(cvy_conv_finish)
#define cvy_conv_finish_ahead CVY_ISA_SYMBOL(cvy_conv_finish_ahead)
#define cvy_conv_merge_sums CVY_ISA_SYMBOL(cvy_conv_merge_sums)

/* The words of scratch that hold the sums of all pieces. */
static inline int64_t sums_words(const NodeSpec *spec, const Grid *grid) {
    if (!(cvy_spec_features(spec) & ANY_SUMS))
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
