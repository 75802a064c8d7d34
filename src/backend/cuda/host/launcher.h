/* Finds and launches our own kernels. */
#pragma once

#include <cuda_runtime_api.h>

#include "backend/cuda/lower/lower.h"

/* CUDA would load each kernel at its first launch, which may wait for the whole GPU, and so for an NCCL peer
 * that in turn waits for this process. This loads them beforehand, and fails where the GPU cannot run them.
 */
cudaError_t cvy_cuda_load_kernels(void);
/* `dtype` and `pattern` choose among tuned kernels. */
const void *cvy_cuda_find_kernel(const char *name, int32_t dtype, Features pattern);
cudaError_t cvy_cuda_launch(const void *kernel, const KernelArgs *args, const int64_t blocks[2],
                            cudaStream_t stream);
/* A plain kernel over a flat range of `count` elements. */
cudaError_t cvy_cuda_launch_flat(const char *name, const KernelArgs *args, int64_t count,
                                 cudaStream_t stream);
