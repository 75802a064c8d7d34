/* The module's one exported symbol, and the life of an instance. */
#include <stdlib.h>

#include "backend/cuda/host/instance.h"
#include "backend/cuda/host/probe.h"
#include "backend/cuda/nccl/fabric.h"

enum { TIMED_LAUNCHES = 1024 }; /* between two waits for the GPU */

CONVOY_API extern const CudaModule CUDA_MODULE_SYMBOL;

static int64_t free_bytes(const Gpu *gpu) {
    size_t left = 0, total;
    if (cvy_gpu_select(gpu, NULL) == CONVOY_OK)
        (void)cudaMemGetInfo(&left, &total);
    return (int64_t)left;
}

static double taken_bytes(Backend *backend) {
    const CudaBackend *cuda = (CudaBackend *)backend;
    return (double)(cuda->free_bytes_at_start - free_bytes(cuda->gpu));
}

static void close_backend(Backend *backend) {
    CudaBackend *cuda = (CudaBackend *)backend;
    if (cuda->gpu)
        (void)cvy_gpu_select(cuda->gpu, NULL);
    cvy_stopwatch_destroy(cuda->stopwatch);
    cvy_engines_stop(&cuda->engines);
    cvy_gpu_release(cuda->gpu);
    free(cuda);
}

static convoy_status equip(CudaBackend *cuda, convoy_error *err) {
    CVY_TRY(cvy_cuda_admit(&cuda->config, cuda->base.description, sizeof cuda->base.description, err));
    CVY_TRY(cvy_gpu_create(cuda->config.gpu, &cuda->gpu, err));
    cuda->base.device = &cuda->gpu->device;
    cuda->gpu->nccl = cuda->config.nccl;
    cuda->free_bytes_at_start = free_bytes(cuda->gpu);
    CVY_TRY(cvy_engines_start(&cuda->engines, cuda->gpu, &cuda->config, err));
    return cuda->config.times_launches
               ? cvy_stopwatch_create(cuda->gpu, TIMED_LAUNCHES, &cuda->stopwatch, err)
               : CONVOY_OK;
}

static convoy_status open_backend(const BackendConfig *config, Backend **out, convoy_error *err) {
    CudaBackend *cuda = malloc(sizeof *cuda);
    if (!cuda)
        return CVY_OUT_OF_MEMORY(err);
    *cuda = (CudaBackend){{&CUDA_MODULE_SYMBOL.ops}, *config};
    convoy_status status = equip(cuda, err);
    if (status == CONVOY_OK)
        *out = &cuda->base;
    else
        close_backend(&cuda->base);
    return status;
}

static KernelInfo query(const Backend *backend, const NodeSpec *spec) {
    return cvy_cuda_lower(spec, &((const CudaBackend *)backend)->config, NULL, NULL);
}

static convoy_status create_fabric(const FabricConfig *config, const WorldCalls *world, Fabric **out,
                                   convoy_error *err) {
#ifdef CVY_HAVE_NCCL
    CVY_TRY(cvy_nccl_fabric_create(config, world, out, err));
#else
    (void)world;
#endif
    /* The general fabric copies between GPUs. */
    for (int worker = 0; !*out && worker < config->worker_count; worker++)
        for (int peer = 0; config->devices[worker] && peer < config->worker_count; peer++)
            if (config->devices[peer])
                CVY_TRY(cvy_gpu_reach((Gpu *)config->devices[worker], (Gpu *)config->devices[peer], err));
    return CONVOY_OK;
}

const CudaModule CUDA_MODULE_SYMBOL = {
    .layout = CUDA_MODULE_LAYOUT,
    .ops = {.name = "cuda",
            .probe = cvy_cuda_probe,
            .open = open_backend,
            .close = close_backend,
            .filter_block = cvy_cuda_filter_block,
            .query = query,
            .prepare = cvy_cuda_prepare,
            .release = cvy_cuda_release,
            .run = cvy_cuda_run,
            .capture_begin = cvy_gpu_capture_begin,
            .capture_end = cvy_gpu_capture_end,
            .replay = cvy_gpu_replay,
            .discard = cvy_gpu_discard,
            .launch_time = cvy_cuda_launch_time,
            .measure_peak_flops = cvy_cuda_measure_flops,
            .measure_peak_bandwidth = cvy_cuda_measure_bandwidth,
            .taken_bytes = taken_bytes},
    .create_fabric = create_fabric,
};
