/* Nodes for testing back ends: one fixed list, and builders for further ones. See op_compare.h. */
#pragma once

#include "base/array.h"
#include "base/random.h"
#include "ops/ops.h"

/* The stages of a node, and how its operands are laid out and filled. */
enum {
    WITH_X_COEF = 1 << 0,
    WITH_X_RELU = 1 << 1,
    WITH_COEF = 1 << 2,
    WITH_ADDEND = 1 << 3,
    WITH_ADDEND_COEF = 1 << 4, /* implies WITH_ADDEND */
    WITH_RELU = 1 << 5,
    WITH_GATE = 1 << 6,
    WITH_GATE_COEF = 1 << 7,  /* implies WITH_GATE */
    WITH_GATE_FIRST = 1 << 8, /* implies WITH_GATE and WITH_ADDEND */
    WITH_MOMENTS = 1 << 9,
    WITH_GRAD_SUMS = 1 << 10,
    WITH_ARGMAX = 1 << 11,
    WITH_VIEWS = 1 << 12,           /* feature maps and tables are unaligned slices of wider ones */
    WITH_IN_PLACE = 1 << 13,        /* RESULT is the memory of ADDEND, or else of X */
    WITH_NO_RESULT = 1 << 14,       /* OP_MAP */
    WITH_OFFSET = 1 << 15,          /* X has a mean of 1000 and a deviation of 1 */
    WITH_NAN = 1 << 16,             /* one element of X is NaN; in gated ops, the summary is not finite */
    WITH_WIDE_RANGE = 1 << 17,      /* X and GATE reach past every activation's bends */
    WITH_KEPT_OVER_X = 1 << 18,     /* X_KEPT is the memory of X, */
    WITH_KEPT_OVER_OTHER = 1 << 19, /* or of X_OTHER */
};

typedef struct {
    NodeSpec spec; /* a filter_block of 0 stands for the back end's own */
    unsigned features;
} OpCase;

typedef CVY_ARRAY(OpCase) OpCaseList;

/* Always describes the forward op: an input of n x h x w x c, and k filters (ignored by pools). A negative
 * padding skips rows and columns at the top and left only. */
typedef struct {
    int n, h, w, c, k;
    int height, width, stride, pad_top, pad_left;
} OpShape;

/* For OP_MAP, convolutions, pools and their gradients. Features that the op does not have are dropped. */
OpCase op_case_make(OpId op, DType dtype, OpShape shape, unsigned features);
/* A small random shape with random features, for the same ops. */
OpCase op_case_random(OpId op, DType dtype, Random *random);

/* Both append the fixed cases for feature maps of `dtype`. */
void op_cases_add_convolutions(OpCaseList *list, DType dtype);
void op_cases_add_others(OpCaseList *list, DType dtype);

/* Parts of those two: what the networks after ResNet add, and a node for each tuned GPU kernel. */
void op_cases_add_modern(OpCaseList *list, DType dtype, bool convolves);
void op_cases_add_tuned(OpCaseList *list, DType dtype);
void op_cases_add(OpCaseList *list, OpCase test);
/* Divides a convolution's channels into groups. */
OpCase op_case_grouped(OpCase test, int groups);

/* Whether only the lighten pass makes such a node, which the cpu declines. */
bool op_case_is_lightened(const OpCase *test);
/* Whether the back-end contract forbids declining it. */
bool op_case_is_required(const OpCase *test);
