/* A convolution, with the epilogue of a fused engine, as a graph of cuDNN's operations. */
#pragma once

#include "backend/cuda/host/builder.h"
#include "backend/cuda/lower/launch.h"

/* The tensors in memory that such a graph may have, after those of ConvTensor. cuDNN knows each by 1 more. */
enum {
    FUSED_ADDEND = CONV_TENSOR_COUNT,
    FUSED_GATE, /* or its bits */
    FUSED_GATE_SCALE,
    FUSED_GATE_SHIFT,
    FUSED_BN_INPUT,
    FUSED_MEAN,
    FUSED_FIRST_SUM,
    FUSED_SECOND_SUM,
    ENGINE_TENSOR_COUNT
};

Descriptor cvy_cudnn_describe(DescriptorBuilder *builder, cudnnHandle_t handle, const ConvProblem *problem);
/* Finds them among a launch's operands; NULL for those that its graph lacks. */
void cvy_cudnn_locate(const ConvProblem *problem, const View operands[ROLE_COUNT],
                      void *tensors[ENGINE_TENSOR_COUNT]);
