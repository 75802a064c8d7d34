/* What the rules that lower each op share. */
#pragma once

#include "backend/cuda/kernels/activations.h"
#include "backend/cuda/lower/launch.h"

#define PROLOGUE_STAGES (HAS(X_COEF) | FEATURE_X_ACTIVATION | HAS(X_SCALE))
#define SUM_STAGES (HAS(MOMENTS) | HAS(GRAD_SUMS))
#define GATES (HAS(GATE) | HAS(GATE_BITS))
#define VALUE_STAGES                                                                                         \
    (HAS(COEF) | HAS(SCALE) | HAS(ADDEND) | HAS(ADDEND_COEF) | HAS(ADDEND_SCALE) | FEATURE_ACTIVATION |      \
     GATES | HAS(GATE_COEF) | FEATURE_GATE_FIRST | HAS(GRAD_TABLE))
#define EPILOGUE_STAGES                                                                                      \
    (VALUE_STAGES | SUM_STAGES | HAS(BN_INPUT) | HAS(BN_MOMENTS) | HAS(BITS) | FEATURE_STORES_UNGATED)

enum { SCRATCH_ALIGNMENT = 256, CUDNN_ALIGNMENT = 16 };

typedef struct {
    const BackendConfig *settings;
    LaunchVisitor *visit;
    void *user;
    int64_t staged_bytes; /* at the start of the scratch; the partials follow */
    KernelInfo info;      /* a pass that no kernel takes clears `supported` */
    Launch node;          /* whole, for the launch that finishes its sums */
    bool has_fused_engine;
} Lowering;

/* `launch` starts as the whole node under its row's name, and is the rule's to change. False declines the
 * node, before anything is emitted. */
typedef bool LoweringRule(Lowering *lowering, Launch *launch);

void cvy_lowering_emit(Lowering *lowering, Launch *launch);
/* Gives `to` one of the operands of `from`. */
void cvy_launch_bind(Launch *to, Role role, const Launch *from, Role from_role);
/* Takes away the operands and stages that are not in `kept`. */
void cvy_launch_keep(Launch *launch, Features kept);

/* The launch that finishes the sums of `summing`: to MOMENTS or GRAD_SUMS, or else the values' to TARGET and
 * their products' to TARGET2. The caller says where it finds them. */
Launch cvy_lower_totals(const Lowering *lowering, const Launch *summing);
/* Emits an engine that also runs the node's epilogue, if cuDNN may have one. */
bool cvy_lower_fused_engine(Lowering *lowering, const Launch *node, const Launch *engine);

/* A pass with its epilogue, and the launch that merges its sums. */
LoweringRule cvy_lower_pass;
/* One block for some channels of each image of X. */
LoweringRule cvy_lower_image_sums;
LoweringRule cvy_lower_scale_grad, cvy_lower_layer_norm, cvy_lower_convolution;
