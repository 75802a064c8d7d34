/* The stored filters as the right-hand matrix of a product with a node's patches. */
#pragma once

#include "backend/cpu/conv/patches.h"

#define cvy_conv_pack_filters CVY_ISA_SYMBOL(cvy_conv_pack_filters)
#define cvy_conv_filters_ahead CVY_ISA_SYMBOL(cvy_conv_filters_ahead)

typedef struct {
    const TensorSpec *shape;
    const float *data;
    const Patches *patches;
    bool transposed; /* the data gradient sums over a filter's K, and its columns are C */
    bool paired;
} Filters;

static inline Filters filters_of(const NodeSpec *spec, void *const *operands, const Patches *patches,
                                 bool paired) {
    return (Filters){&spec->operands[ROLE_WEIGHT], operands[ROLE_WEIGHT], patches,
                     spec->op == OP_CONV_DATA_GRAD, paired};
}

/* Writes a Product's B, with `block_words` as its b_block. The columns begin with a block. */
void cvy_conv_pack_filters(const Filters *filters, Range depth, Range columns, float *to,
                           int64_t block_words);
/* Lists what that would read. */
void cvy_conv_filters_ahead(const Filters *filters, Range depth, Range columns, Lookahead *ahead);
