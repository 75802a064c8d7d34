/* Turns a node and its operands' addresses into launches. */
#pragma once

#include "backend/cuda/host/descriptors.h"
#include "backend/cuda/kernels/kernels.h"

typedef struct {
    const NodeSpec *spec;
    void *const *operands;
    void *scratch;
    cudaStream_t stream;
} NodeCall;

View cvy_cuda_view(const TensorSpec *tensor, void *data);
View cvy_cuda_operand(const NodeCall *call, Role role);
Affine cvy_cuda_affine(const NodeCall *call, Role role);
/* The node's epilogue, on values that lie at `data` and may have spare channels. */
MapArgs cvy_cuda_epilogue(const NodeCall *call, const TensorSpec *values, void *data);

/* Any node but a convolution. */
cudaError_t cvy_cuda_launch_node(const NodeCall *call);
convoy_status cvy_cuda_launch_convolution(const NodeCall *call, const ConvLayout *layout,
                                          cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                          convoy_error *err);
