/* A node for each row of the GPU's tuned kernels, so that none can go unchecked. */
#include <string.h>

#include "backend/cuda/kernels/tuned.h"
#include "base/sizes.h"
#include "selftest/op_cases.h"

#define ROW(name, anchor, pattern) {name, pattern},

static const struct {
    const char *kernel;
    Features pattern;
} rows[] = {TUNED_KERNELS(ROW, ROW)};

static OpId op_of(const char *kernel, Features pattern) {
    static const struct {
        const char *kernel;
        Features needs;
        OpId op;
    } ops[] = {{"map", HAS(TARGET), OP_BIAS_GRAD},
               {"map", HAS(TARGET2), OP_SCALE_GRAD},
               {"bn_grad_apply", 0, OP_BN_GRAD_APPLY},
               {"max_pool", 0, OP_MAX_POOL},
               {"max_pool_grad", 0, OP_MAX_POOL_GRAD},
               {"spread", 0, OP_AVG_POOL_GRAD},
               {"image_sums", HAS(DY), OP_SCALE_GRAD},
               {"image_sums", 0, OP_AVG_POOL},
               {"layer_norm", HAS(DY), OP_LAYER_NORM_GRAD},
               {"layer_norm", 0, OP_LAYER_NORM},
               {"pixel_sums", 0, OP_COUNT}}; /* the layer norms launch it */
    for (int i = 0; i < CVY_COUNT_OF(ops); i++)
        if (strcmp(ops[i].kernel, kernel) == 0 && !(ops[i].needs & ~pattern))
            return ops[i].op;
    return OP_MAP;
}

static TensorSpec operand_of(OpId op, Role role, const NodeSpec *bare) {
    const TensorSpec x = bare->operands[ROLE_X], result = bare->operands[ROLE_RESULT];
    if (ROLE_BIT(role) & (HAS(X_SCALE) | HAS(SCALE) | HAS(ADDEND_SCALE)) ||
        (op == OP_SCALE_GRAD && role == ROLE_RESULT))
        return (TensorSpec){x.dtype, 64, x.n, 1, 1, x.c, x.c};
    if (cvy_spec_has(bare, role))
        return bare->operands[role];
    if (ROLE_BIT(role) & (HAS(BITS) | HAS(GATE_BITS)))
        return (TensorSpec){DTYPE_U8, 64, result.n, result.h, result.w, x.c / 8, x.c / 8};
    if (ROLE_BIT(role) & (HAS(DY) | HAS(X_OTHER) | HAS(ADDEND) | HAS(GATE) | HAS(BN_INPUT)))
        return result;
    bool is_row = ROLE_BIT(role) & (HAS(WEIGHT) | HAS(BETA) | HAS(TARGET) | HAS(TARGET2));
    return (TensorSpec){
        DTYPE_F32, 64, role == ROLE_GRAD_TABLE ? 4 : !is_row ? 2 : op == OP_BN_GRAD_APPLY ? 4 : 1, 1, 1,
        x.c,       x.c};
}

static OpCase case_of(OpId op, DType dtype, Features pattern, uint8_t kind) {
    OpShape shape = {3, 9, 7, 40, 0, 3, 3, 2, 1, 1};
    if (op == OP_AVG_POOL || op == OP_AVG_POOL_GRAD)
        shape = (OpShape){3, 9, 7, 40, 0, 9, 7, 1};
    if (op == OP_SCALE_GRAD && pattern & HAS(TARGET2))
        pattern ^= HAS(TARGET2) | HAS(TARGET) | HAS(BN_INPUT) | HAS(DY);
    const NodeSpec bare = op_case_make(cvy_op_has_window(op) ? op : OP_MAP, dtype, shape, WITH_ARGMAX).spec;
    OpCase test = {{op, .attributes = bare.attributes}};
    if (op == OP_LAYER_NORM || op == OP_LAYER_NORM_GRAD)
        test.spec.attributes.norm.epsilon = 1e-2f;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (pattern & ROLE_BIT(role) && role != ROLE_SUMMARY)
            test.spec.operands[role] = operand_of(op, role, &bare);
    test.spec.stages =
        (Stages){pattern & FEATURE_X_ACTIVATION ? kind : 0, pattern & FEATURE_ACTIVATION ? kind : 0,
                 pattern & (HAS(GATE) | HAS(GATE_BITS)) ? kind : 0, pattern & FEATURE_GATE_FIRST,
                 .gate_is_bn_input = GATES_BY_BN_INPUT(pattern)};
    test.features =
        (pattern & HAS(ADDEND) ? WITH_ADDEND : 0) | (pattern & HAS(GATE) ? WITH_GATE : 0) | WITH_COEF;
    return test;
}

void op_cases_add_tuned(OpCaseList *list, DType dtype) {
    for (int i = 0; i < CVY_COUNT_OF(rows); i++) {
        OpId op = op_of(rows[i].kernel, rows[i].pattern);
        Features kinds = rows[i].pattern & CUDA_ACTIVATIONS;
        for (int kind = 0; kind < ACTIVATION_COUNT && op != OP_COUNT; kind++)
            if (kinds ? kinds & ACTIVATION_BIT(kind) : kind == 0)
                op_cases_add(list, case_of(op, dtype, rows[i].pattern, (uint8_t)kind));
    }
}
