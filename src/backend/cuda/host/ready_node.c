#include "backend/cuda/host/ready_node.h"

#include <stdlib.h>

#include "backend/cuda/host/launcher.h"

static void append(void *node, const Launch *launch) {
    ReadyNode *ready = node;
    bool does_arithmetic = launch->kind == LAUNCH_CUDNN;
    ready->launches[ready->count++] = (ReadyLaunch){
        *launch, cvy_cuda_find_kernel(launch->name, launch->spec.operands[ROLE_X].dtype, launch->pattern),
        .time = {launch->name, cvy_launch_traffic_bytes(launch), does_arithmetic}};
}

convoy_status cvy_ready_node_create(CudaBackend *cuda, const NodeSpec *spec, const BackendConfig *config,
                                    ReadyNode **out, convoy_error *err) {
    size_t count = (size_t)cvy_cuda_lower(spec, config, NULL, NULL).launches;
    ReadyNode *node = *out = calloc(1, sizeof *node + count * sizeof *node->launches);
    if (!node)
        return CVY_OUT_OF_MEMORY(err);
    cvy_cuda_lower(spec, config, append, node);
    for (ReadyLaunch *ready = node->launches; ready < node->launches + count; ready++)
        if (ready->launch.kind == LAUNCH_CUDNN && !ready->launch.problem.epilogue)
            CVY_TRY(cvy_engines_choose(&cuda->engines, &ready->launch.problem, &ready->plan, err));
    return CONVOY_OK;
}

convoy_status cvy_ready_launch_queue(CudaBackend *cuda, const ReadyLaunch *ready,
                                     void *const operands[ROLE_COUNT], char *scratch, convoy_error *err) {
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
    void *tensors[ENGINE_TENSOR_COUNT];
    cvy_cudnn_locate(&launch->problem, args.operands, tensors);
    return cvy_cudnn_check(cvy_cudnn_execute(cuda->engines.rules.handle, ready->plan, tensors, args.partials),
                           "launching a convolution", err);
}
