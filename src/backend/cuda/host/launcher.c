#include "backend/cuda/host/launcher.h"

#include <string.h>

#include "base/sizes.h"

static const KernelEntry *const files[] = {cvy_loss_kernels, cvy_map_kernels,    cvy_norm_kernels,
                                           cvy_pool_kernels, cvy_reduce_kernels, cvy_update_kernels};

cudaError_t cvy_cuda_load_kernels(void) {
    struct cudaFuncAttributes attributes;
    cudaError_t result = cudaSuccess;
    for (int i = 0; i < CVY_COUNT_OF(files); i++)
        for (const KernelEntry *entry = files[i]; entry->name && result == cudaSuccess; entry++)
            result = cudaFuncGetAttributes(&attributes, entry->function);
    return result;
}

const void *cvy_cuda_find_kernel(const char *name, int32_t dtype, Features pattern) {
    for (int i = 0; i < CVY_COUNT_OF(files); i++)
        for (const KernelEntry *entry = files[i]; entry->name; entry++)
            if (entry->pattern == pattern && (!pattern || entry->dtype == dtype) &&
                strcmp(entry->name, name) == 0)
                return entry->function;
    return NULL;
}

cudaError_t cvy_cuda_launch(const void *kernel, const KernelArgs *args, const int64_t blocks[2],
                            cudaStream_t stream) {
    return cudaLaunchKernel(kernel, (dim3){(unsigned)blocks[0], (unsigned)blocks[1], 1},
                            (dim3){BLOCK_THREADS, 1, 1}, (void *[]){(void *)args}, 0, stream);
}

cudaError_t cvy_cuda_launch_flat(const char *name, const KernelArgs *args, int64_t count,
                                 cudaStream_t stream) {
    return cvy_cuda_launch(cvy_cuda_find_kernel(name, DTYPE_NONE, 0), args,
                           (int64_t[]){cvy_cuda_blocks_for(cvy_ceil_div(count, QUAD)), 1}, stream);
}
