/* The devices of a node: its GPUs, or the NUMA nodes of its processors. */
#pragma once

#include <sched.h>

#include "base/error.h"
#include "convoy/system.h"

enum { MAX_NODE_DEVICES = 64 };

typedef struct {
    char name[32]; /* "GPU 3", "NUMA node 0" */
    int gpu;
    cpu_set_t cpus; /* for a GPU, all that this process may use */
} NodeDevice;

typedef struct {
    const char *backend; /* a value of --device other than auto */
    bool are_gpus, has_tf32;
    char hardware[160]; /* the GPU's or the processor's name */
    int count;
    NodeDevice devices[MAX_NODE_DEVICES];
} NodeDevices;

const convoy_backend_status *cvy_system_gpus(const convoy_system *system);
/* Follows --device and --gpu. A `cpu_parts` above 0 divides the processors evenly, rather than by NUMA node.
 */
convoy_status cvy_node_devices_find(const convoy_options *options, int cpu_parts, NodeDevices *found,
                                    convoy_error *err);

typedef struct {
    char text[6 * MAX_NODE_DEVICES];
} GpuList;

/* "0,1", as --gpu takes it; empty for processors. */
GpuList cvy_node_gpu_list(const NodeDevices *devices, int first, int count);
