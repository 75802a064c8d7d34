/* A convolution whose engine also takes batch norm's sums: of its result, or of a gradient after its ReLU's
 * gate. That is as many launches as the engine with a pass behind it, which the module times it against. */
#include "backend/cuda/lower/lowering.h"
#include "base/sizes.h"

/* Most are compiled as the job starts, for a second or more each, which a smaller map would not repay. */
enum { LEAST_FUSED_BYTES = 4 << 20 };

static bool has_fused_engine(const ConvProblem *problem, Features epilogue) {
    const Features sums = HAS(GRAD_SUMS) | HAS(BN_INPUT) | HAS(BN_MOMENTS),
                   optional = HAS(ADDEND) | GATES | HAS(GATE_COEF) | FEATURE_STORES_UNGATED;
    if (problem->dtype == DTYPE_F32 || problem->groups > 1)
        return false;
    if (problem->op == OP_CONV)
        return epilogue == HAS(MOMENTS);
    /* cuDNN 9.19 lists engines for a strided data gradient too, which then fail to compile. */
    return problem->stride[0] * problem->stride[1] == 1 && (epilogue & ~optional) == sums;
}

static bool suits_cudnn(const NodeSpec *spec, Features epilogue) {
    const Features tables = HAS(GATE_COEF) | HAS(BN_MOMENTS);
    bool suits = spec->stages.gate <= ACTIVATION_RELU;
    for (int role = 0; role < ROLE_FIRST_WRITTEN; role++) {
        const TensorSpec *tensor = &spec->operands[role];
        suits &=
            !(epilogue & ROLE_BIT(role)) ||
            (tensor->alignment_bytes >= CUDNN_ALIGNMENT &&
             (tables & ROLE_BIT(role) ? tensor->pixel_stride % 4 == 0 : tensor->pixel_stride == tensor->c));
    }
    return suits;
}

bool cvy_lower_fused_engine(Lowering *lowering, const Launch *node, const Launch *engine) {
    const BackendConfig *settings = lowering->settings;
    const TensorSpec *result = &node->spec.operands[ROLE_RESULT];
    const Features epilogue = cvy_spec_features(&node->spec) & EPILOGUE_STAGES;
    if (!cvy_cuda_fuses_engines(settings) || !has_fused_engine(&engine->problem, epilogue) ||
        !suits_cudnn(&node->spec, epilogue) ||
        cvy_spec_dense_bytes(result) <
            (settings->least_fused_bytes ? settings->least_fused_bytes : LEAST_FUSED_BYTES))
        return false;

    Launch fused = *engine;
    fused.name = "cudnn-fused";
    fused.problem.epilogue = epilogue;
    fused.problem.gate_is_bn_input = fused.spec.stages.gate_is_bn_input = node->spec.stages.gate_is_bn_input;
    for (int role = 0; role < ROLE_FIRST_WRITTEN; role++)
        if (epilogue & ROLE_BIT(role))
            cvy_launch_bind(&fused, role, node, role);
    cvy_launch_bind(&fused, ROLE_RESULT, node, ROLE_RESULT);
    fused.spec.operands[ROLE_SUMMARY] = (TensorSpec){DTYPE_F32, 64, 1, 1, 2, result->c, result->c};
    fused.sources[ROLE_SUMMARY] = (OperandSource){IN_SCRATCH, lowering->staged_bytes};
    lowering->staged_bytes +=
        cvy_round_up(cvy_spec_dense_bytes(&fused.spec.operands[ROLE_SUMMARY]), SCRATCH_ALIGNMENT);

    /* An engine may add to the sums. */
    Launch clearing = {LAUNCH_MEMSET, "memset"}, totals = cvy_lower_totals(lowering, node);
    cvy_launch_bind(&clearing, ROLE_RESULT, &fused, ROLE_SUMMARY);
    cvy_launch_bind(&totals, ROLE_SUMMARY, &fused, ROLE_SUMMARY);
    cvy_lowering_emit(lowering, &clearing);
    cvy_lowering_emit(lowering, &fused);
    cvy_lowering_emit(lowering, &totals);
    lowering->has_fused_engine = true;
    return true;
}
