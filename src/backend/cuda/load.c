/* The core library's side of the cuda back end: it plans by itself, and hands all else to the module. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/module.h"
#include "backend/cuda/support.h"
#include "base/module.h"

#define QUOTED(name) #name
#define NAME_OF(symbol) QUOTED(symbol)

static const BackendOps cuda_ops;

static convoy_status load_module(const CudaModule **out, convoy_error *err) {
    void *address = NULL;
    convoy_status status = cvy_module_load("cuda", NAME_OF(CUDA_MODULE_SYMBOL), &address, err);
    if (status == CONVOY_ERROR_UNSUPPORTED)
        return CVY_FAIL(err, status,
                        "this convoy was built without CUDA; install the CUDA toolkit and cuDNN 9 and build "
                        "again, or use --device cpu");
    if (status != CONVOY_OK)
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE, "%s", err ? err->message : "");
    *out = address;
    if ((*out)->layout != CUDA_MODULE_LAYOUT)
        return CVY_FAIL(
            err, CONVOY_ERROR_DEVICE,
            "libconvoy-cuda.so comes from another version of convoy; build and install both again");
    return CONVOY_OK;
}

static const BackendOps *module_ops(const Backend *backend) {
    return &((const CudaInstance *)backend)->module->ops;
}

static convoy_status probe_gpus(const BackendConfig *config, BackendProbe *probe, convoy_error *err) {
    *probe = (BackendProbe){0};
    const CudaModule *module;
    CVY_TRY(load_module(&module, err));
    return module->ops.probe(config, probe, err);
}

static convoy_status open_instance(const BackendConfig *config, Backend **out, convoy_error *err) {
    *out = NULL;
    const CudaModule *module = NULL;
    if (config->plan_only) {
        CudaInstance *planner = calloc(1, sizeof *planner);
        if (!planner)
            return CVY_OUT_OF_MEMORY(err);
        snprintf(planner->base.description, sizeof planner->base.description, "cuda");
        *out = &planner->base;
    } else {
        CVY_TRY(load_module(&module, err));
        CVY_TRY(module->ops.open(config, out, err));
    }
    CudaInstance *instance = (CudaInstance *)*out;
    instance->base.ops = &cuda_ops;
    instance->module = module;
    instance->tf32 = config->tf32;
    return CONVOY_OK;
}

static void close_instance(Backend *backend) {
    if (backend && ((CudaInstance *)backend)->module)
        module_ops(backend)->close(backend);
    else
        free(backend);
}

/* cuDNN's NHWC filters are KRSC. */
static int32_t filter_block(const TensorSpec *filter) {
    (void)filter;
    return 1;
}

static KernelInfo query(const Backend *backend, const NodeSpec *spec) {
    return cvy_cuda_query(spec, ((const CudaInstance *)backend)->tf32);
}

static convoy_status prepare(Backend *backend, const NodeSpec *spec, void **kernel, convoy_error *err) {
    return module_ops(backend)->prepare(backend, spec, kernel, err);
}

static void release(Backend *backend, void *kernel) {
    module_ops(backend)->release(backend, kernel);
}

static convoy_status run(Backend *backend, void *kernel, void *const operands[ROLE_COUNT], void *scratch,
                         convoy_error *err) {
    return module_ops(backend)->run(backend, kernel, operands, scratch, err);
}

static convoy_status capture_begin(Backend *backend, convoy_error *err) {
    return module_ops(backend)->capture_begin(backend, err);
}

static convoy_status capture_end(Backend *backend, void **recording, convoy_error *err) {
    return module_ops(backend)->capture_end(backend, recording, err);
}

static convoy_status replay(Backend *backend, void *recording, convoy_error *err) {
    return module_ops(backend)->replay(backend, recording, err);
}

static void discard(Backend *backend, void *recording) {
    module_ops(backend)->discard(backend, recording);
}

static convoy_status create_fabric(const FabricConfig *config, Fabric **out, convoy_error *err) {
    static const WorldCalls world = {cvy_world_info, cvy_world_broadcast, cvy_world_all_gather,
                                     cvy_world_check, cvy_world_abort};
    *out = NULL;
    const CudaModule *module;
    CVY_TRY(load_module(&module, err));
    return module->create_fabric ? module->create_fabric(config, &world, out, err) : CONVOY_OK;
}

static const BackendOps cuda_ops = {
    .name = "cuda",
    .probe = probe_gpus,
    .open = open_instance,
    .close = close_instance,
    .filter_block = filter_block,
    .query = query,
    .prepare = prepare,
    .release = release,
    .run = run,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .replay = replay,
    .discard = discard,
    .create_fabric = create_fabric,
};

convoy_status cvy_cuda_backend_load(const BackendOps **out, convoy_error *err) {
    (void)err;
    *out = &cuda_ops;
    return CONVOY_OK;
}
