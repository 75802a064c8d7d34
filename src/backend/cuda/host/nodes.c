/* The parts of BackendOps that work on nodes. */
#include <stdlib.h>

#include "backend/cuda/host/fusion_trial.h"

convoy_status cvy_cuda_prepare(Backend *backend, const NodeSpec *spec, void **kernel, convoy_error *err) {
    CudaBackend *cuda = (CudaBackend *)backend;
    *kernel = NULL;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (cvy_spec_pixels(&spec->operands[role]) > INT32_MAX)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "a feature map has more than 2^31 pixels; lower `batch` or add `chunks`");
    CVY_TRY(cvy_gpu_select(cuda->gpu, err));
    BackendConfig unfused = cuda->config;
    unfused.no_fused_engines = true;
    ReadyNode *node;
    convoy_status status = cvy_ready_node_create(cuda, spec, &unfused, &node, err);
    if (status == CONVOY_OK)
        status = cvy_fusion_try(cuda, spec, &node, err);
    if (status == CONVOY_OK)
        *kernel = node;
    else
        free(node);
    return status;
}

void cvy_cuda_release(Backend *backend, void *kernel) {
    cvy_stopwatch_settle(((CudaBackend *)backend)->stopwatch);
    free(kernel);
}

convoy_status cvy_cuda_run(Backend *backend, void *kernel, void *const operands[ROLE_COUNT], void *scratch,
                           convoy_error *err) {
    CudaBackend *cuda = (CudaBackend *)backend;
    ReadyNode *node = kernel;
    /* This thread may have used another worker's device since. */
    CVY_TRY(cvy_gpu_select(cuda->gpu, err));
    for (ReadyLaunch *ready = node->launches; ready < node->launches + node->count; ready++) {
        cvy_stopwatch_begin(cuda->stopwatch);
        CVY_TRY(cvy_ready_launch_queue(cuda, ready, operands, scratch, err));
        cvy_stopwatch_end(cuda->stopwatch, &ready->time.elapsed_ns);
    }
    return CONVOY_OK;
}

LaunchTime *cvy_cuda_launch_time(Backend *backend, void *kernel, int index) {
    ReadyNode *node = kernel;
    cvy_stopwatch_settle(((CudaBackend *)backend)->stopwatch);
    return index < node->count ? &node->launches[index].time : NULL;
}
