/* Cases for what the networks after ResNet add. */
#include <stdlib.h>

#include "base/sizes.h"
#include "selftest/op_cases.h"

enum { NORMED_INPUT = WITH_X_COEF | WITH_X_RELU };

/* Of the same type and layout as `like`. */
static TensorSpec resized(TensorSpec like, int64_t h, int64_t w, int64_t c) {
    return (TensorSpec){like.dtype, like.alignment_bytes, like.n, h, w, c, like.pixel_stride - like.c + c};
}

static TensorSpec table(int64_t rows, int64_t c) {
    return (TensorSpec){DTYPE_F32, 64, rows, 1, 1, c, c};
}

static TensorSpec map(DType dtype, OpShape shape, unsigned features) {
    return op_case_make(OP_MAP, dtype, shape, features & WITH_VIEWS).spec.operands[ROLE_RESULT];
}

static OpCase with_activation(OpCase test, Activation kind) {
    Stages *stages = &test.spec.stages;
    *stages = (Stages){stages->x_activation ? kind : 0, stages->activation ? kind : 0,
                       stages->gate ? kind : 0, stages->gate_first};
    return test;
}

static OpCase with_scale(OpCase test, Role role) {
    TensorSpec scaled = test.spec.operands[role == ROLE_X_SCALE ? ROLE_X : ROLE_RESULT];
    test.spec.operands[role] = resized(scaled, 1, 1, scaled.c);
    return test;
}

/* The side of the node that is the forward op's result. */
static Role output_role(OpId op) {
    bool is_backward = op == OP_CONV_DATA_GRAD || op == OP_MAX_POOL_GRAD || op == OP_AVG_POOL_GRAD;
    return is_backward ? ROLE_X : op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT;
}

/* A bare node with a window that OpShape cannot describe, and the output size that follows from it. */
static OpCase with_window(OpId op, DType dtype, OpShape shape, Window window, int rows, int columns) {
    OpCase test = op_case_make(op, dtype, shape, op == OP_MAX_POOL ? WITH_ARGMAX : 0);
    Role roles[] = {output_role(op), ROLE_ARGMAX, ROLE_INDICES};
    test.spec.attributes.window = window;
    for (int i = 0; i < CVY_COUNT_OF(roles); i++) {
        TensorSpec *tensor = &test.spec.operands[roles[i]];
        if (cvy_spec_has(&test.spec, roles[i]))
            *tensor = resized(*tensor, rows, columns, tensor->c);
    }
    return test;
}

OpCase op_case_grouped(OpCase test, int groups) {
    TensorSpec *filter = &test.spec.operands[test.spec.op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_WEIGHT];
    filter->pixel_stride = filter->c /= groups;
    test.spec.attributes.window.groups = groups;
    return test;
}

static void add_groups(OpCaseList *list, DType dtype) {
    static const struct {
        OpShape shape;
        int groups;
    } rows[] = {{{2, 7, 9, 37, 37, 3, 3, 1, 1, 1}, 37}, {{2, 9, 8, 24, 24, 3, 3, 2, 1, 1}, 24},
                {{1, 6, 7, 72, 72, 5, 5, 1, 2, 2}, 72}, {{2, 8, 7, 19, 19, 5, 5, 2, 2, 2}, 19},
                {{2, 4, 9, 32, 32, 7, 7, 1, 3, 3}, 32}, {{3, 1, 1, 5, 5, 3, 3, 1, 1, 1}, 5},
                {{1, 5, 6, 7, 14, 3, 3, 1, 0, 0}, 7},   {{2, 5, 6, 32, 32, 3, 3, 1, 1, 1}, 8},
                {{1, 7, 6, 40, 40, 3, 3, 2, 1, 1}, 5},  {{2, 5, 4, 48, 48, 3, 3, 1, 1, 1}, 3},
                {{1, 6, 5, 64, 64, 3, 3, 2, 1, 1}, 2},  {{2, 3, 4, 15, 21, 1, 1, 1, 0, 0}, 3}};
    static const unsigned sets[] = {NORMED_INPUT | WITH_MOMENTS | WITH_GATE_COEF, WITH_COEF | WITH_RELU,
                                    WITH_GATE_COEF | WITH_GRAD_SUMS,
                                    WITH_ADDEND | WITH_IN_PLACE | WITH_VIEWS};
    for (OpId op = OP_CONV; op <= OP_CONV_WEIGHT_GRAD; op++)
        for (int i = 0; i < CVY_COUNT_OF(rows); i++) {
            op_cases_add(list, op_case_grouped(op_case_make(op, dtype, rows[i].shape, 0), rows[i].groups));
            OpCase fused = op_case_make(op, dtype, rows[i].shape, sets[i % CVY_COUNT_OF(sets)]);
            op_cases_add(list,
                         op_case_grouped(with_activation(fused, i % 3 ? ACTIVATION_SILU : ACTIVATION_RELU),
                                         rows[i].groups));
        }
}

static void add_dilations(OpCaseList *list, DType dtype) {
    Window dilated = cvy_window(3, 3, 1, 2, 2), lopsided = cvy_window(3, 3, 2, 1, 0);
    dilated.dilation_y = dilated.dilation_x = 2;
    lopsided.stride_x = 1, lopsided.dilation_x = 3;
    for (OpId op = OP_CONV; op <= OP_CONV_WEIGHT_GRAD; op++)
        for (int groups = 1; groups <= 18; groups += 17) {
            OpShape shape = {2, 7, 9, 18, groups > 1 ? 18 : 21, 3, 3, 1};
            op_cases_add(list, op_case_grouped(with_window(op, dtype, shape, dilated, 7, 9), groups));
            op_cases_add(list, op_case_grouped(with_window(op, dtype, shape, lopsided, 4, 3), groups));
        }
}

static void add_pools(OpCaseList *list, DType dtype) {
    const OpShape shape = {2, 8, 7, 21, 0, 3, 3, 2};
    Window lopsided = cvy_window(2, 3, 2, 0, 0), counting = cvy_window(3, 3, 2, 1, 1);
    lopsided.stride_x = 3;
    counting.pooling = POOLING_COUNTS_PADDING;
    for (OpId op = OP_MAX_POOL; op <= OP_AVG_POOL_GRAD; op++) {
        op_cases_add(list, with_window(op, dtype, shape, cvy_window(3, 3, 2, 0, 0), 4, 3)); /* rounded up */
        op_cases_add(list, with_window(op, dtype, shape, lopsided, 4, 2));
        if (op < OP_AVG_POOL)
            continue;
        op_cases_add(list, with_window(op, dtype, shape, counting, 4, 4));
        op_cases_add(list, with_window(op, dtype, shape, counting, 5, 4));
        for (int size = 3; size < 10; size += 6) { /* smaller and larger than the input */
            Window adaptive = cvy_window(size, size + 1, 1, 0, 0);
            adaptive.pooling = POOLING_ADAPTIVE;
            op_cases_add(list, with_window(op, dtype, shape, adaptive, size, size + 1));
        }
    }
}

static void add_scales(OpCaseList *list, DType dtype, OpShape shape, unsigned layout) {
    TensorSpec x = map(dtype, shape, layout), row = table(1, x.c);
    op_cases_add(list, with_scale(op_case_make(OP_MAP, dtype, shape, layout), ROLE_SCALE));
    op_cases_add(
        list, with_scale(op_case_make(OP_MAP, dtype, shape, layout | WITH_COEF | WITH_ADDEND), ROLE_SCALE));
    op_cases_add(
        list, with_scale(op_case_make(OP_MAP, dtype, shape, layout | WITH_ADDEND_COEF), ROLE_ADDEND_SCALE));
    op_cases_add(list, (OpCase){{OP_COEF, .operands = {[ROLE_WEIGHT] = row, [ROLE_RESULT] = table(2, x.c)}}});
    op_cases_add(list, (OpCase){{OP_COEF, .operands = {[ROLE_BETA] = row, [ROLE_RESULT] = table(2, x.c)}}});
    OpCase sums = {{OP_SCALE_GRAD, .operands = {[ROLE_X] = x, [ROLE_DY] = x, [ROLE_TARGET] = row}}, layout};
    op_cases_add(list, sums);
    sums.spec.operands[ROLE_TARGET] = (TensorSpec){0};
    sums.spec.operands[ROLE_RESULT] = resized(x, 1, 1, x.c);
    op_cases_add(list, sums);
    sums.spec.operands[ROLE_X_COEF] = table(2, x.c);
    sums.spec.stages.x_activation = ACTIVATION_SILU;
    sums.features |= NORMED_INPUT;
    op_cases_add(list, sums);
}

/* What fusion makes of squeeze-and-excitation, stochastic depth and a dense block. */
static void add_fusions(OpCaseList *list, DType dtype) {
    const OpShape pointwise = {3, 5, 3, 40, 24, 1, 1, 1}, global = {3, 5, 3, 37, 0, 5, 3, 1};
    OpCase forward = op_case_make(OP_CONV, dtype, pointwise, NORMED_INPUT | WITH_MOMENTS);
    op_cases_add(list, with_scale(with_activation(forward, ACTIVATION_SILU), ROLE_X_SCALE));
    op_cases_add(list,
                 with_scale(op_case_make(OP_CONV_WEIGHT_GRAD, dtype, pointwise, NORMED_INPUT), ROLE_X_SCALE));
    op_cases_add(list,
                 with_scale(op_case_make(OP_CONV, dtype, pointwise, WITH_COEF | WITH_ADDEND), ROLE_SCALE));
    op_cases_add(list, with_scale(op_case_make(OP_AVG_POOL_GRAD, dtype, global,
                                               WITH_ADDEND | WITH_GATE_COEF | WITH_GRAD_SUMS | WITH_IN_PLACE),
                                  ROLE_ADDEND_SCALE));
    for (unsigned features = 0; features <= WITH_VIEWS; features += WITH_VIEWS) {
        TensorSpec x = map(dtype, global, features);
        op_cases_add(list, (OpCase){{OP_BN_GRAD_APPLY, .operands = {[ROLE_X] = x,
                                                                    [ROLE_BN_INPUT] = x,
                                                                    [ROLE_WEIGHT] = table(4, x.c),
                                                                    [ROLE_ADDEND] = x,
                                                                    [ROLE_RESULT] = x}},
                                    features | WITH_ADDEND | WITH_IN_PLACE});
    }
}

static void add_layer_norms(OpCaseList *list, DType dtype, OpShape shape, unsigned layout) {
    TensorSpec x = map(dtype, shape, layout), row = table(1, x.c);
    NodeSpec spec = {OP_LAYER_NORM, .attributes.norm.epsilon = 1e-2f,
                     .operands = {[ROLE_X] = x, [ROLE_WEIGHT] = row, [ROLE_BETA] = row, [ROLE_RESULT] = x}};
    op_cases_add(list, (OpCase){spec, layout});
    spec.op = OP_LAYER_NORM_GRAD;
    spec.operands[ROLE_BETA] = (TensorSpec){0};
    spec.operands[ROLE_DY] = x;
    spec.operands[ROLE_TARGET] = spec.operands[ROLE_TARGET2] = row;
    op_cases_add(list, (OpCase){spec, layout});
}

/* A shuffle, a flattening, and the flattening's gradient. */
static void add_transposes(OpCaseList *list, DType dtype, unsigned layout) {
    TensorSpec x = map(dtype, (OpShape){2, 3, 5, 38}, layout), flat = resized(x, 1, 1, 15 * x.c);
    const NodeSpec specs[] = {
        {OP_TRANSPOSE, .attributes.transpose = {2, 19}, .operands = {[ROLE_X] = x, [ROLE_RESULT] = x}},
        {OP_TRANSPOSE, .attributes.transpose = {15, 38}, .operands = {[ROLE_X] = x, [ROLE_RESULT] = flat}},
        {OP_TRANSPOSE, .attributes.transpose = {38, 15}, .operands = {[ROLE_X] = flat, [ROLE_RESULT] = x}}};
    for (int i = 0; i < CVY_COUNT_OF(specs); i++)
        op_cases_add(list, (OpCase){specs[i], layout});
}

static void add_activations(OpCaseList *list, DType dtype) {
    static const struct {
        OpId op;
        unsigned features;
    } uses[] = {{OP_MAP, WITH_RELU},
                {OP_MAP, WITH_GATE},
                {OP_MAP, WITH_RELU | WITH_NAN},
                {OP_MAP, WITH_COEF | WITH_RELU | WITH_VIEWS},
                {OP_MAP, WITH_GATE_COEF | WITH_GRAD_SUMS},
                {OP_AVG_POOL, NORMED_INPUT},
                {OP_AVG_POOL_GRAD, WITH_GATE_COEF | WITH_GRAD_SUMS},
                {OP_CONV, NORMED_INPUT | WITH_MOMENTS},
                {OP_CONV, WITH_COEF | WITH_RELU},
                {OP_CONV_DATA_GRAD, WITH_GATE_COEF | WITH_GRAD_SUMS},
                {OP_CONV_WEIGHT_GRAD, NORMED_INPUT}};
    for (Activation kind = ACTIVATION_SILU; kind < ACTIVATION_COUNT; kind++)
        for (int i = 0; i < CVY_COUNT_OF(uses); i++) {
            bool is_pool = uses[i].op >= OP_AVG_POOL;
            OpShape shape = {2, 5, 3, 37, 19, is_pool ? 5 : 1, is_pool ? 3 : 1, 1};
            OpCase test = op_case_make(uses[i].op, dtype, shape, uses[i].features);
            test.features |= uses[i].op == OP_MAP ? WITH_WIDE_RANGE : 0;
            op_cases_add(list, with_activation(test, kind));
        }
}

void op_cases_add_modern(OpCaseList *list, DType dtype, bool convolves) {
    static const OpShape maps[] = {{3, 5, 3, 37}, {2, 1, 1, 1}, {2, 7, 9, 96}};
    OpCaseList all = {0};
    add_activations(&all, dtype);
    add_groups(&all, dtype);
    add_dilations(&all, dtype);
    add_pools(&all, dtype);
    add_fusions(&all, dtype);
    for (int i = 0; i <= CVY_COUNT_OF(maps); i++) {
        unsigned layout = i == CVY_COUNT_OF(maps) ? WITH_VIEWS : 0;
        add_scales(&all, dtype, maps[i % CVY_COUNT_OF(maps)], layout);
        add_layer_norms(&all, dtype, maps[i % CVY_COUNT_OF(maps)], layout);
        if (i == 0 || layout)
            add_transposes(&all, dtype, layout);
    }
    for (int64_t i = 0; i < all.count; i++)
        if ((all.items[i].spec.op >= OP_CONV && all.items[i].spec.op <= OP_CONV_WEIGHT_GRAD) == convolves)
            op_cases_add(list, all.items[i]);
    free(all.items);
}
