/* An open cuda back end, and the parts of BackendOps that work on it. */
#pragma once

#include "backend/cuda/host/engines.h"
#include "backend/cuda/host/stopwatch.h"

typedef struct {
    Backend base;
    BackendConfig config;
    Gpu *gpu;
    Engines engines;
    Stopwatch *stopwatch; /* NULL unless launches are timed */
    int64_t free_bytes_at_start;
} CudaBackend;

convoy_status cvy_cuda_prepare(Backend *backend, const NodeSpec *spec, void **kernel, convoy_error *err);
void cvy_cuda_release(Backend *backend, void *kernel);
convoy_status cvy_cuda_run(Backend *backend, void *kernel, void *const operands[ROLE_COUNT], void *scratch,
                           convoy_error *err);
LaunchTime *cvy_cuda_launch_time(Backend *backend, void *kernel, int index);

double cvy_cuda_measure_flops(Backend *backend);
double cvy_cuda_measure_bandwidth(Backend *backend);
