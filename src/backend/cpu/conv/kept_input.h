/* The prologue that reads two maps and stores its result, for pointwise convolutions. */
#pragma once

#include "backend/cpu/conv/multiply.h"
#include "backend/cpu/stages/stages.h"

#define cvy_conv_keep_input CVY_ISA_SYMBOL(cvy_conv_keep_input)

typedef struct {
    Prologue prologue;
    View x, other, other_coef, table, kept;
} KeptInput;

static inline KeptInput kept_input_of(const NodeSpec *spec, void *const *operands) {
    KeptInput input = {prologue_of(spec, operands),           view_in(spec, operands, ROLE_X),
                       view_in(spec, operands, ROLE_X_OTHER), view_in(spec, operands, ROLE_X_OTHER_COEF),
                       view_in(spec, operands, ROLE_X_TABLE), view_in(spec, operands, ROLE_X_KEPT)};
    input.prologue.features |= cvy_spec_features(spec) & KEPT_PROLOGUE;
    input.kept.streams = is_worth_streaming(&spec->operands[ROLE_X_KEPT], input.kept.data) &&
                         input.kept.data != input.x.data && input.kept.data != input.other.data;
    return input;
}

static inline void kept_input_ahead(const KeptInput *input, Range pixels, Range channels, Lookahead *ahead) {
    lookahead_add_pixels(ahead, &input->x, pixels, channels);
    lookahead_add_pixels(ahead, &input->other, pixels, channels);
    if (!input->kept.streams && input->kept.data != input->x.data && input->kept.data != input->other.data)
        lookahead_add_pixels(ahead, &input->kept, pixels, channels);
}

/* Also leaves the values in rows of patches, in the maps' own type, `stride` words apart. */
void cvy_conv_keep_input(const KeptInput *input, Range pixels, Range channels, float *to, int64_t stride);
