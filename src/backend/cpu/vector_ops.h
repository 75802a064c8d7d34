/* Every op but the convolutions: how a node is divided among threads, and the table that each variant of the
 * templates in kernels/ fills. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/isa.h"
#include "backend/cpu/team.h"
#include "base/sizes.h"

enum {
    STRIP = 4,         /* pixels that go through the stages together, sharing each test and coefficient */
    ROW_MULTIPLE = 16, /* fp32 rows in scratch are padded to the widest vector */
    SUM_ROWS = 8,      /* of a thread's running sums; see kernels/epilogue.c */
};

#define CPU_ACTIVATIONS ACTIVATION_BIT(ACTIVATION_RELU)
#define CPU_PROLOGUE (HAS(X_COEF) | FEATURE_X_ACTIVATION | CPU_ACTIVATIONS)
#define CPU_EPILOGUE                                                                                         \
    (HAS(COEF) | HAS(ADDEND) | HAS(ADDEND_COEF) | FEATURE_ACTIVATION | HAS(GATE) | HAS(GATE_COEF) |          \
     FEATURE_GATE_FIRST | HAS(MOMENTS) | HAS(GRAD_SUMS) | HAS(BN_INPUT) | HAS(BN_MOMENTS) | CPU_ACTIVATIONS)

/* A thread's scratch is `rows` rows of `row_floats`: its sums, a strip, and in average pools a row of X. */
typedef struct {
    int threads;
    int64_t row_floats, rows;
} VectorPlan;

/* The context of each task. */
typedef struct {
    const NodeSpec *spec;
    void *const *operands;
    float *scratch;
    VectorPlan plan;
} VectorCall;

typedef struct {
    TeamTask *tasks[OP_KERNEL_COUNT];
    /* Runs a fixed amount of multiply-adds in registers, and returns their count of operations. */
    double (*spin_arithmetic)(DType dtype);
} VectorKernels;

#define CVY_DECLARE_VECTOR_KERNELS(isa) extern const VectorKernels cvy_vector_kernels_##isa;
CVY_FOR_EACH_ISA(CVY_DECLARE_VECTOR_KERNELS)

VectorPlan cvy_vector_plan(const NodeSpec *spec, int team_size);
KernelInfo cvy_vector_query(const NodeSpec *spec, int team_size);

/* The tensor whose pixels are shared out. */
static inline const TensorSpec *cvy_vector_extent(const NodeSpec *spec) {
    return &spec->operands[cvy_spec_has(spec, ROLE_RESULT) ? ROLE_RESULT : ROLE_X];
}

/* Whether no operand has gaps and no stage depends on the channel. */
bool cvy_vector_is_flat(const NodeSpec *spec);
