#include "backend/cuda/host/gpu.h"

#include <stdlib.h>
#include <string.h>

#include "backend/cuda/host/launcher.h"
#include "base/sizes.h"

convoy_status cvy_cuda_check(cudaError_t result, const char *doing, convoy_error *err) {
    if (result == cudaSuccess)
        return CONVOY_OK;
    (void)cudaGetLastError(); /* clears it */
    if (result == cudaErrorMemoryAllocation)
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY,
                        "the GPU ran out of memory while %s; lower `batch` or `memory-limit`, or stop other "
                        "programs on it (see nvidia-smi)",
                        doing);
    return CVY_FAIL(err, CONVOY_ERROR_DEVICE, "CUDA failed while %s: %s; check the GPU with `convoy doctor`",
                    doing, cudaGetErrorString(result));
}

convoy_status cvy_gpu_select(const Gpu *gpu, convoy_error *err) {
    return cvy_cuda_check(cudaSetDevice(gpu->index), "selecting a GPU", err);
}

static convoy_status refuse_allocation(const Gpu *gpu, int64_t size_bytes, convoy_error *err) {
    size_t free_bytes = 0, total_bytes = 0;
    (void)cudaGetLastError();
    (void)cudaMemGetInfo(&free_bytes, &total_bytes);
    return CVY_FAIL(
        err, CONVOY_ERROR_MEMORY,
        "GPU %d has %s free of %s, and %s more is needed; lower `batch`, add `chunks` or `recompute="
        "always`, or stop other programs on it (see nvidia-smi)",
        gpu->index, cvy_bytes_text((int64_t)free_bytes).text, cvy_bytes_text((int64_t)total_bytes).text,
        cvy_bytes_text(size_bytes).text);
}

static convoy_status allocate(Device *device, MemoryKind kind, int64_t size_bytes, void **out,
                              convoy_error *err) {
    Gpu *gpu = (Gpu *)device;
    size_t size = (size_t)cvy_max(size_bytes, 1);
    void *memory = *out = NULL;
    CVY_TRY(cvy_gpu_select(gpu, err));
    if (kind == MEMORY_PINNED_HOST) {
        cudaError_t pinned = cudaHostAlloc(&memory, size, cudaHostAllocPortable);
        if (pinned == cudaErrorMemoryAllocation)
            return CVY_FAIL(err, CONVOY_ERROR_MEMORY,
                            "cannot pin %s of host memory; free some, or lower `batch`",
                            cvy_bytes_text(size_bytes).text);
        CUDA_TRY(pinned, "pinning host memory");
        *out = memset(memory, 0, size);
        return CONVOY_OK;
    }
    cudaError_t result = cudaMalloc(&memory, size);
    if (result == cudaErrorMemoryAllocation)
        return refuse_allocation(gpu, size_bytes, err);
    CUDA_TRY(result, "allocating memory");
    result = cudaMemsetAsync(memory, 0, size, gpu->setup);
    if (result == cudaSuccess)
        result = cudaStreamSynchronize(gpu->setup);
    if (result == cudaSuccess)
        *out = memory;
    else
        (void)cudaFree(memory);
    return cvy_cuda_check(result, "clearing memory", err);
}

static void release(Device *device, MemoryKind kind, void *memory, int64_t size_bytes) {
    (void)size_bytes;
    if (memory && cvy_gpu_select((Gpu *)device, NULL) == CONVOY_OK)
        (void)(kind == MEMORY_PINNED_HOST ? cudaFreeHost(memory) : cudaFree(memory));
}

static convoy_status copy(Device *device, Lane lane, void *to, const void *from, int64_t size_bytes,
                          convoy_error *err) {
    Gpu *gpu = (Gpu *)device;
    if (size_bytes == 0 || to == from)
        return CONVOY_OK;
    CVY_TRY(cvy_gpu_select(gpu, err));
    return cvy_cuda_check(cudaMemcpyAsync(to, from, (size_t)size_bytes, cudaMemcpyDefault, gpu->lanes[lane]),
                          "copying", err);
}

static convoy_status sum(Device *device, Lane lane, void *to, const void *const *sources, int source_count,
                         int64_t count, DType dtype, convoy_error *err) {
    Gpu *gpu = (Gpu *)device;
    if (source_count > MAX_SUM_SOURCES)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "at most %d replicas can share GPUs; lower `replicas`",
                        MAX_SUM_SOURCES);
    if (count == 0)
        return CONVOY_OK;
    KernelArgs args = {.sum.to = {to, count, count, 1, 1, 1, (int16_t)dtype}};
    uintptr_t address_bits = (uintptr_t)to;
    for (int i = 0; i < MAX_SUM_SOURCES; i++) {
        args.sum.sources[i] = i < source_count ? sources[i] : NULL;
        address_bits |= (uintptr_t)args.sum.sources[i];
    }
    args.sum.to.has_quads = address_bits % (QUAD * cvy_dtype_bytes(dtype)) == 0;
    CVY_TRY(cvy_gpu_select(gpu, err));
    return cvy_cuda_check(cvy_cuda_launch_flat("sum", &args, count, gpu->lanes[lane]), "adding gradients",
                          err);
}

static convoy_status order(Device *device, Lane first, Lane then, convoy_error *err) {
    Gpu *gpu = (Gpu *)device;
    CVY_TRY(cvy_gpu_select(gpu, err));
    /* A wait refers to the event as it was last recorded, so one event a lane is enough. */
    pthread_mutex_lock(&gpu->lock);
    cudaError_t result = cudaEventRecord(gpu->marks[first], gpu->lanes[first]);
    if (result == cudaSuccess)
        result = cudaStreamWaitEvent(gpu->lanes[then], gpu->marks[first], 0);
    pthread_mutex_unlock(&gpu->lock);
    return cvy_cuda_check(result, "ordering streams", err);
}

static convoy_status synchronize(Device *device, Lane lane, convoy_error *err) {
    Gpu *gpu = (Gpu *)device;
    CVY_TRY(cvy_gpu_select(gpu, err));
    CUDA_TRY(cudaStreamSynchronize(gpu->lanes[lane]), "running queued work");
    pthread_mutex_lock(&gpu->lock);
    convoy_status status = gpu->failure.status;
    if (status != CONVOY_OK && err)
        *err = gpu->failure;
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

void cvy_gpu_fail(Gpu *gpu, const convoy_error *reason) {
    pthread_mutex_lock(&gpu->lock);
    gpu->failure = *reason;
    pthread_mutex_unlock(&gpu->lock);
}

convoy_status cvy_gpu_reach(const Gpu *gpu, const Gpu *peer, convoy_error *err) {
    int can_reach = 0;
    if (gpu->index != peer->index)
        CUDA_TRY(cudaDeviceCanAccessPeer(&can_reach, gpu->index, peer->index),
                 "looking for links between GPUs");
    if (!can_reach)
        return CONVOY_OK;
    CVY_TRY(cvy_gpu_select(gpu, err));
    cudaError_t result = cudaDeviceEnablePeerAccess(peer->index, 0);
    if (result != cudaErrorPeerAccessAlreadyEnabled && result != cudaErrorTooManyPeers)
        return cvy_cuda_check(result, "linking two GPUs", err);
    (void)cudaGetLastError();
    return CONVOY_OK;
}

static convoy_status create_streams(Gpu *gpu, convoy_error *err) {
    int lowest, highest;
    CVY_TRY(cvy_gpu_select(gpu, err));
    CUDA_TRY(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "starting the GPU");
    CUDA_TRY(cudaStreamCreateWithPriority(&gpu->setup, cudaStreamNonBlocking, lowest), "creating a stream");
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        /* Peers wait for communication, so it goes ahead of compute. */
        int priority = lane == LANE_COMM ? highest : lowest;
        CUDA_TRY(cudaStreamCreateWithPriority(&gpu->lanes[lane], cudaStreamNonBlocking, priority),
                 "creating a stream");
        CUDA_TRY(cudaEventCreateWithFlags(&gpu->marks[lane], cudaEventDisableTiming), "creating an event");
    }
    return CONVOY_OK;
}

convoy_status cvy_gpu_create(int index, Gpu **out, convoy_error *err) {
    *out = NULL;
    Gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return CVY_OUT_OF_MEMORY(err);
    gpu->device = (Device){.allocate = allocate,
                           .release = release,
                           .copy = copy,
                           .sum = sum,
                           .order = order,
                           .synchronize = synchronize};
    gpu->index = index;
    gpu->references = 1;
    (void)cudaDeviceGetPCIBusId(gpu->device.pci_address, sizeof gpu->device.pci_address, index);
    pthread_mutex_init(&gpu->lock, NULL);
    convoy_status status = create_streams(gpu, err);
    if (status == CONVOY_OK)
        *out = gpu;
    else
        cvy_gpu_release(gpu);
    return status;
}

Gpu *cvy_gpu_retain(Device *device) {
    Gpu *gpu = (Gpu *)device;
    gpu->references++;
    return gpu;
}

void cvy_gpu_release(Gpu *gpu) {
    if (!gpu || --gpu->references > 0)
        return;
    (void)cvy_gpu_select(gpu, NULL);
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        if (gpu->marks[lane])
            (void)cudaEventDestroy(gpu->marks[lane]);
        if (gpu->lanes[lane])
            (void)cudaStreamDestroy(gpu->lanes[lane]);
    }
    if (gpu->setup)
        (void)cudaStreamDestroy(gpu->setup);
    pthread_mutex_destroy(&gpu->lock);
    free(gpu);
}
