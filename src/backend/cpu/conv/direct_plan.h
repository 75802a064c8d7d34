/* How direct.c divides a node into blocks. */
#pragma once

#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/multiply.h"

#define cvy_conv_plan_direct CVY_ISA_SYMBOL(cvy_conv_plan_direct)

enum { MOST_BAND_ROWS = 4 * TILE_ROWS }; /* that the epilogue takes at once */

typedef enum {
    FILTERS_IN_PLACE,
    FILTERS_SHARED,  /* packed once, by the whole team */
    FILTERS_PRIVATE, /* packed span by span: each is used once, or there are too many to keep */
} FilterSource;

typedef struct {
    ConvCall call;
    Grid grid;
    bool reads_in_place, filters_cached;
    FilterSource source;
    int64_t block_rows, band_rows, chunk_words, span_columns, patch_stride;
    int64_t slice_depth; /* 0 if it never skips zeros */
    /* Scratch, in words: the sums, the shared filters, and for each thread the last three. */
    int64_t sums_words, shared_words, patch_words, filter_words, partial_words;
} DirectPlan;

DirectPlan cvy_conv_plan_direct(ConvCall call);

static inline bool is_stored_as_packed(ConvCall call, Range columns) {
    return call.spec->op == OP_CONV && !call.paired && columns.end % BLOCK == 0;
}

static inline int64_t scratch_before_thread(const DirectPlan *plan, int thread) {
    return plan->sums_words + plan->shared_words +
           thread * (plan->patch_words + plan->filter_words + plan->partial_words);
}
