/* The core library's side of the cuda back end: it plans by itself, and hands all else to the module. */
#include <stdlib.h>

#include "backend/cuda/lower/lower.h"
#include "backend/cuda/module.h"
#include "base/module.h"

#define QUOTED(name) #name
#define NAME_OF(symbol) QUOTED(symbol)

typedef struct {
    Backend base;
    BackendConfig config;
} CudaPlanner;

static const BackendOps cuda_ops;

static convoy_status load_module(const CudaModule **out, convoy_error *err) {
    void *address = NULL;
    convoy_status status = cvy_module_load("cuda", NAME_OF(CUDA_MODULE_SYMBOL), &address, err);
    if (status == CONVOY_ERROR_UNSUPPORTED)
        return CVY_FAIL(err, status,
                        "this convoy was built without CUDA; install the CUDA toolkit and cuDNN 9 and build "
                        "again, or use `device=cpu`");
    if (status != CONVOY_OK)
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE, "%s", err ? err->message : "");
    *out = address;
    if ((*out)->layout != CUDA_MODULE_LAYOUT)
        return CVY_FAIL(
            err, CONVOY_ERROR_DEVICE,
            "libconvoy-cuda.so comes from another version of convoy; build and install both again");
    return CONVOY_OK;
}

static convoy_status probe_gpus(const BackendConfig *config, BackendProbe *probe, convoy_error *err) {
    *probe = (BackendProbe){0};
    const CudaModule *module;
    CVY_TRY(load_module(&module, err));
    return module->ops.probe(config, probe, err);
}

static convoy_status open_instance(const BackendConfig *config, Backend **out, convoy_error *err) {
    *out = NULL;
    if (!config->plan_only) {
        const CudaModule *module;
        CVY_TRY(load_module(&module, err));
        return module->ops.open(config, out, err);
    }
    CudaPlanner *planner = malloc(sizeof *planner);
    if (!planner)
        return CVY_OUT_OF_MEMORY(err);
    *planner = (CudaPlanner){{&cuda_ops, .description = "cuda"}, *config};
    *out = &planner->base;
    return CONVOY_OK;
}

static void close_planner(Backend *backend) {
    free(backend);
}

static KernelInfo query(const Backend *backend, const NodeSpec *spec) {
    return cvy_cuda_lower(spec, &((const CudaPlanner *)backend)->config, NULL, NULL);
}

static convoy_status create_fabric(const FabricConfig *config, Fabric **out, convoy_error *err) {
    static const WorldCalls world = {cvy_world_info, cvy_world_broadcast, cvy_world_all_gather,
                                     cvy_world_check, cvy_world_abort};
    *out = NULL;
    const CudaModule *module;
    CVY_TRY(load_module(&module, err));
    return module->create_fabric(config, &world, out, err);
}

static const BackendOps cuda_ops = {
    .name = "cuda",
    .probe = probe_gpus,
    .open = open_instance,
    .close = close_planner,
    .filter_block = cvy_cuda_filter_block,
    .query = query,
    .create_fabric = create_fabric,
};

convoy_status cvy_cuda_backend_load(const BackendOps **out, convoy_error *err) {
    (void)err;
    *out = &cuda_ops;
    return CONVOY_OK;
}
