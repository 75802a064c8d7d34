/* One thread's epilogue: begin, feed it the anchor's values for any pixels, and end with the whole team. */
#pragma once

#include "backend/cpu/kernels/strip.h"

#define cvy_epilogue_begin CVY_ISA_SYMBOL(cvy_epilogue_begin)
#define cvy_epilogue_feed CVY_ISA_SYMBOL(cvy_epilogue_feed)
#define cvy_epilogue_end CVY_ISA_SYMBOL(cvy_epilogue_end)

typedef struct {
    View bias, coef, addend, addend_coef, gate, gate_coef, bn_input, bn_moments, result;
    Stages stages;
    bool has_moments, has_grad_sums;
    int64_t channels, row_floats;
    float *sums;
    int64_t folded_pixels, pending_pixels;

    View source; /* during a feed */
    int64_t source_shift;
} Epilogue;

Epilogue cvy_epilogue_begin(const VectorCall *call, const TeamMember *member);
/* `source` holds the values of the result's `pixels`, beginning at its own pixel `source_pixel`. */
void cvy_epilogue_feed(Epilogue *epilogue, View source, int64_t source_pixel, Range pixels);
void cvy_epilogue_end(Epilogue *epilogue, const VectorCall *call, const TeamMember *member);
