/* A node at run time: its launches, each with its kernel or its cuDNN plan. */
#pragma once

#include "backend/cuda/host/instance.h"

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

/* A fused engine's launch is left without a plan. The caller frees the node. */
convoy_status cvy_ready_node_create(CudaBackend *cuda, const NodeSpec *spec, const BackendConfig *config,
                                    ReadyNode **out, convoy_error *err);
convoy_status cvy_ready_launch_queue(CudaBackend *cuda, const ReadyLaunch *ready,
                                     void *const operands[ROLE_COUNT], char *scratch, convoy_error *err);
