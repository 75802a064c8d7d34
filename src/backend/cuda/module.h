/* The boundary between the core library and libconvoy-cuda.so. */
#pragma once

#include "backend/backend.h"
#include "comm/fabric.h"

/* The cuda back end. This always succeeds: planning needs no module, and `probe` and `open` load it. */
convoy_status cvy_cuda_backend_load(const BackendOps **out, convoy_error *err);

/* The core's symbols are hidden from the module, so it is handed those that its fabric needs. */
typedef struct {
    const WorldInfo *(*info)(const World *world);
    convoy_status (*broadcast)(World *world, void *data, int64_t size_bytes, int root, convoy_error *err);
    convoy_status (*all_gather)(World *world, const void *mine, int64_t size_bytes, void *all,
                                convoy_error *err);
    convoy_status (*check)(World *world, convoy_error *err);
    void (*abort)(World *world, const convoy_error *reason);
} WorldCalls;

typedef struct {
    int64_t layout; /* CUDA_MODULE_LAYOUT, as the module was compiled */
    BackendOps ops; /* of the instances that it opens */
    convoy_status (*create_fabric)(const FabricConfig *config, const WorldCalls *world, Fabric **out,
                                   convoy_error *err);
} CudaModule;

/* The number changes with the meaning of anything that crosses the boundary. */
#define CUDA_MODULE_SYMBOL convoy_cuda_module_v1
#define CUDA_MODULE_LAYOUT                                                                                   \
    ((int64_t)(sizeof(NodeSpec) << 32 | sizeof(BackendConfig) << 20 | sizeof(CudaModule) << 10 |             \
               sizeof(FabricConfig)))
