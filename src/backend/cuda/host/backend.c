/* The module's one exported symbol, and the life of an instance. */
#include <stdlib.h>

#include "backend/cuda/host/engines.h"
#include "backend/cuda/host/nodes.h"
#include "backend/cuda/host/probe.h"
#include "backend/cuda/nccl/fabric.h"

typedef struct {
    CudaInstance instance;
    Gpu *gpu;
    Engines engines;
} CudaBackend;

typedef struct {
    const NodeSpec *spec;
    ConvLayout layout;
    cudnnBackendDescriptor_t plan; /* NULL for all but convolutions */
} Kernel;

static void close_backend(Backend *backend) {
    CudaBackend *cuda = (CudaBackend *)backend;
    if (cuda->gpu)
        (void)cvy_gpu_select(cuda->gpu, NULL);
    cvy_engines_stop(&cuda->engines);
    cvy_gpu_release(cuda->gpu);
    free(cuda);
}

static convoy_status open_backend(const BackendConfig *config, Backend **out, convoy_error *err) {
    CudaBackend *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return CVY_OUT_OF_MEMORY(err);
    Backend *backend = &cuda->instance.base;
    convoy_status status = cvy_cuda_admit(config, backend->description, sizeof backend->description, err);
    if (status == CONVOY_OK)
        status = cvy_gpu_create(config->gpu, &cuda->gpu, err);
    if (status == CONVOY_OK)
        status = cvy_engines_start(&cuda->engines, cuda->gpu, config, err);
    if (status != CONVOY_OK) {
        close_backend(backend);
        return status;
    }
    backend->device = &cuda->gpu->device;
    *out = backend;
    return CONVOY_OK;
}

static convoy_status prepare(Backend *backend, const NodeSpec *spec, void **out, convoy_error *err) {
    CudaBackend *cuda = (CudaBackend *)backend;
    *out = NULL;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (cvy_spec_pixels(&spec->operands[role]) > INT32_MAX)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "a feature map has more than 2^31 pixels; lower --batch or add --chunks");
    Kernel kernel = {spec};
    if (spec->op == OP_CONV || spec->op == OP_CONV_DATA_GRAD || spec->op == OP_CONV_WEIGHT_GRAD) {
        kernel.layout = cvy_cuda_conv_layout(spec, cuda->instance.tf32);
        CVY_TRY(cvy_gpu_select(cuda->gpu, err));
        CVY_TRY(cvy_engines_choose(&cuda->engines, &kernel.layout, &kernel.plan, err));
    }
    Kernel *kept = malloc(sizeof *kept);
    if (!kept)
        return CVY_OUT_OF_MEMORY(err);
    *kept = kernel;
    *out = kept;
    return CONVOY_OK;
}

static void release(Backend *backend, void *kernel) {
    (void)backend;
    free(kernel);
}

static convoy_status run(Backend *backend, void *prepared, void *const operands[ROLE_COUNT], void *scratch,
                         convoy_error *err) {
    CudaBackend *cuda = (CudaBackend *)backend;
    const Kernel *kernel = prepared;
    NodeCall call = {kernel->spec, operands, scratch, cuda->gpu->lanes[LANE_COMPUTE]};
    /* This thread may have used another worker's device since. */
    CVY_TRY(cvy_gpu_select(cuda->gpu, err));
    if (kernel->plan)
        return cvy_cuda_launch_convolution(&call, &kernel->layout, cuda->engines.rules.handle, kernel->plan,
                                           err);
    return cvy_cuda_check(cvy_cuda_launch_node(&call), "launching a kernel", err);
}

CONVOY_API const CudaModule CUDA_MODULE_SYMBOL = {
    .layout = CUDA_MODULE_LAYOUT,
    .ops = {.probe = cvy_cuda_probe,
            .open = open_backend,
            .close = close_backend,
            .prepare = prepare,
            .release = release,
            .run = run,
            .capture_begin = cvy_gpu_capture_begin,
            .capture_end = cvy_gpu_capture_end,
            .replay = cvy_gpu_replay,
            .discard = cvy_gpu_discard},
#ifdef CVY_HAVE_NCCL
    .create_fabric = cvy_nccl_fabric_create,
#endif
};
