/* The register-blocked product under grouped convolutions. It reads its left operand through two lists of
 * offsets, so windows, strides and dilations need no patch matrix. */
#pragma once

#include "backend/cpu/conv/multiply.h"

#define cvy_conv_multiply_indirect CVY_ISA_SYMBOL(cvy_conv_multiply_indirect)

enum { MOST_BUNDLE_VECTORS = VEC_LANES == BLOCK ? 1 : 2 };

/* c[i * c_row + j] is, or gains, the sum over d of a[rows[i] + steps[d]] * b[d * b_step + j]. Where the
 * product is `lanewise`, column j reads its own a[rows[i] + steps[d] + j]. */
typedef struct {
    const float *a, *b;
    float *c;
    const int32_t *rows, *steps;
    int64_t row_count, depth, b_step, c_row;
    int vectors; /* of columns */
    bool lanewise, accumulate;
} IndirectProduct;

void cvy_conv_multiply_indirect(const IndirectProduct *product, Lookahead *ahead);
