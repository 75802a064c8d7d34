#include "backend/cuda/host/stopwatch.h"

#include <stdlib.h>

struct Stopwatch {
    Gpu *gpu;
    int capacity, count;
    struct {
        cudaEvent_t events[2];
        int64_t *total_ns;
    } spans[];
};

convoy_status cvy_stopwatch_create(Gpu *gpu, int capacity, Stopwatch **out, convoy_error *err) {
    Stopwatch *watch = calloc(1, sizeof *watch + (size_t)capacity * sizeof *watch->spans);
    *out = NULL;
    if (!watch)
        return CVY_OUT_OF_MEMORY(err);
    watch->gpu = gpu;
    watch->capacity = capacity;
    cudaError_t result = cudaSuccess;
    for (int i = 0; i < 2 * capacity && result == cudaSuccess; i++)
        result = cudaEventCreateWithFlags(&watch->spans[i / 2].events[i % 2], cudaEventDefault);
    if (result == cudaSuccess)
        *out = watch;
    else
        cvy_stopwatch_destroy(watch);
    return cvy_cuda_check(result, "creating an event", err);
}

void cvy_stopwatch_destroy(Stopwatch *watch) {
    for (int i = 0; watch && i < 2 * watch->capacity && watch->spans[i / 2].events[i % 2]; i++)
        (void)cudaEventDestroy(watch->spans[i / 2].events[i % 2]);
    free(watch);
}

void cvy_stopwatch_begin(Stopwatch *watch) {
    if (!watch)
        return;
    if (watch->count == watch->capacity)
        cvy_stopwatch_settle(watch);
    (void)cudaEventRecord(watch->spans[watch->count].events[0], watch->gpu->lanes[LANE_COMPUTE]);
}

void cvy_stopwatch_end(Stopwatch *watch, int64_t *total_ns) {
    if (!watch)
        return;
    (void)cudaEventRecord(watch->spans[watch->count].events[1], watch->gpu->lanes[LANE_COMPUTE]);
    watch->spans[watch->count++].total_ns = total_ns;
}

void cvy_stopwatch_settle(Stopwatch *watch) {
    if (!watch || watch->count == 0)
        return;
    Device *device = &watch->gpu->device;
    bool has_run = device->synchronize(device, LANE_COMPUTE, NULL) == CONVOY_OK;
    for (int i = 0; has_run && i < watch->count; i++) {
        float milliseconds;
        if (cudaEventElapsedTime(&milliseconds, watch->spans[i].events[0], watch->spans[i].events[1]) ==
            cudaSuccess)
            *watch->spans[i].total_ns += (int64_t)(1e6 * milliseconds);
    }
    watch->count = 0;
}
