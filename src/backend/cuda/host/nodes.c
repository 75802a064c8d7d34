/* A node at run time: its launches, each with its kernel or its cuDNN plan. */
#include <stdlib.h>

#include "backend/cuda/host/instance.h"
#include "backend/cuda/host/launcher.h"

typedef struct {
    Launch launch;
    const void *kernel;
    cudnnBackendDescriptor_t plan;
    LaunchTime time;
} ReadyLaunch;

typedef struct {
    int count;
    ReadyLaunch launches[];
} ReadyNode;

static void append(void *node, const Launch *launch) {
    ReadyNode *ready = node;
    bool does_arithmetic = launch->kind == LAUNCH_CUDNN;
    ready->launches[ready->count++] = (ReadyLaunch){
        *launch, cvy_cuda_find_kernel(launch->name, launch->spec.operands[ROLE_X].dtype, launch->pattern),
        .time = {launch->name, cvy_launch_traffic_bytes(launch), does_arithmetic}};
}

convoy_status cvy_cuda_prepare(Backend *backend, const NodeSpec *spec, void **kernel, convoy_error *err) {
    CudaBackend *cuda = (CudaBackend *)backend;
    *kernel = NULL;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (cvy_spec_pixels(&spec->operands[role]) > INT32_MAX)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "a feature map has more than 2^31 pixels; lower `batch` or add `chunks`");
    size_t count = (size_t)cvy_cuda_lower(spec, &cuda->config, NULL, NULL).launches;
    ReadyNode *node = calloc(1, sizeof *node + count * sizeof *node->launches);
    if (!node)
        return CVY_OUT_OF_MEMORY(err);
    cvy_cuda_lower(spec, &cuda->config, append, node);
    convoy_status status = cvy_gpu_select(cuda->gpu, err);
    for (ReadyLaunch *ready = node->launches; ready < node->launches + count && status == CONVOY_OK; ready++)
        if (ready->launch.kind == LAUNCH_CUDNN)
            status = cvy_engines_choose(&cuda->engines, &ready->launch.problem, &ready->plan, err);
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

static convoy_status queue(CudaBackend *cuda, const ReadyLaunch *ready, void *const operands[ROLE_COUNT],
                           char *scratch, convoy_error *err) {
    const Launch *launch = &ready->launch;
    const NodeSpec *spec = &launch->spec;
    cudaStream_t stream = cuda->gpu->lanes[LANE_COMPUTE];
    KernelArgs args = {.stages = spec->stages,
                       spec->attributes,
                       launch->tiling,
                       launch->sums,
                       (float *)(scratch + launch->partials_offset_bytes)};
    for (int role = 0; role < ROLE_COUNT; role++) {
        OperandSource source = launch->sources[role];
        char *base = source.role == IN_SCRATCH ? scratch : operands[source.role];
        if (cvy_spec_has(spec, role))
            args.operands[role] = cvy_cuda_view(&spec->operands[role], base + source.offset_bytes);
    }
    if (launch->kind == LAUNCH_KERNEL)
        return cvy_cuda_check(cvy_cuda_launch(ready->kernel, &args, launch->blocks, stream),
                              "launching a kernel", err);
    if (launch->kind == LAUNCH_MEMSET)
        return cvy_cuda_check(
            cudaMemsetAsync(args.operands[ROLE_RESULT].data, 0, (size_t)ready->time.traffic_bytes, stream),
            "clearing memory", err);
    void *tensors[CONV_TENSOR_COUNT];
    for (ConvTensor i = 0; i < CONV_TENSOR_COUNT; i++)
        tensors[i] = args.operands[cvy_cuda_conv_role(spec->op, i)].data;
    return cvy_cudnn_check(cvy_cudnn_execute(cuda->engines.rules.handle, ready->plan, tensors, args.partials),
                           "launching a convolution", err);
}

convoy_status cvy_cuda_run(Backend *backend, void *kernel, void *const operands[ROLE_COUNT], void *scratch,
                           convoy_error *err) {
    CudaBackend *cuda = (CudaBackend *)backend;
    ReadyNode *node = kernel;
    /* This thread may have used another worker's device since. */
    CVY_TRY(cvy_gpu_select(cuda->gpu, err));
    for (ReadyLaunch *ready = node->launches; ready < node->launches + node->count; ready++) {
        cvy_stopwatch_begin(cuda->stopwatch);
        CVY_TRY(queue(cuda, ready, operands, scratch, err));
        cvy_stopwatch_end(cuda->stopwatch, &ready->time.elapsed_ns);
    }
    return CONVOY_OK;
}

LaunchTime *cvy_cuda_launch_time(Backend *backend, void *kernel, int index) {
    ReadyNode *node = kernel;
    cvy_stopwatch_settle(((CudaBackend *)backend)->stopwatch);
    return index < node->count ? &node->launches[index].time : NULL;
}
