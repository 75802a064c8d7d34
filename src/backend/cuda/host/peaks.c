/* What this card reaches at best: in a large matrix product of the job's precision, and in a large copy. Both
 * grow with the card, and give 0 where the job has left no memory for them. */
#include "backend/cuda/host/instance.h"
#include "base/sizes.h"

enum { COPIES = 8 };

static int64_t multiprocessors(const Gpu *gpu) {
    struct cudaDeviceProp card;
    return cudaGetDeviceProperties(&card, gpu->index) == cudaSuccess ? card.multiProcessorCount : 1;
}

double cvy_cuda_measure_flops(Backend *backend) {
    CudaBackend *cuda = (CudaBackend *)backend;
    int64_t side = cvy_round_up(32 * multiprocessors(cuda->gpu), 128);
    ConvProblem product = {OP_CONV,
                           cuda->config.dtype ? cuda->config.dtype : DTYPE_F32,
                           .n = 4,
                           .h = 1,
                           .w = side,
                           .c = side,
                           .k = side,
                           .r = 1,
                           .s = 1,
                           .p = 1,
                           .q = side,
                           .groups = 1,
                           .stride = {1, 1},
                           .dilation = {1, 1},
                           .workspace_bytes = 32 << 20};
    double seconds = cvy_engines_least_seconds(&cuda->engines, &product);
    return seconds > 0 ? 2.0 * (double)(product.n * side * side * side) / seconds : 0;
}

double cvy_cuda_measure_bandwidth(Backend *backend) {
    CudaBackend *cuda = (CudaBackend *)backend;
    Device *device = backend->device;
    /* Several times the L2 cache. */
    int64_t half_bytes = multiprocessors(cuda->gpu) << 21, warm_up_ns = 0, elapsed_ns = 0;
    char *memory;
    if (device->allocate(device, MEMORY_DEVICE, 2 * half_bytes, (void **)&memory, NULL) != CONVOY_OK)
        return 0;
    bool copied = true;
    for (int i = 0; i <= COPIES && copied; i++) {
        cvy_stopwatch_begin(cuda->engines.stopwatch);
        copied =
            device->copy(device, LANE_COMPUTE, memory, memory + half_bytes, half_bytes, NULL) == CONVOY_OK;
        cvy_stopwatch_end(cuda->engines.stopwatch, i == 0 ? &warm_up_ns : &elapsed_ns);
    }
    cvy_stopwatch_settle(cuda->engines.stopwatch);
    device->release(device, MEMORY_DEVICE, memory, 2 * half_bytes);
    return copied && elapsed_ns > 0 ? 2e9 * COPIES * (double)half_bytes / (double)elapsed_ns : 0;
}
