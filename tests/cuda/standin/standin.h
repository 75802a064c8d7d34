/* The tests' own libconvoy-cuda.so is the shipped source linked with stand-ins for what needs a GPU: the
 * runtime, cuDNN's handle and execution, and NCCL. They abort the process on any misuse of those interfaces.
 * They show that the logic is right, and nothing about speed or a GPU's memory ordering. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { DROP_NO_WAITS, DROP_WAITS_BEFORE_COMM, DROP_WAITS_AFTER_COMM } DroppedWaits;

typedef enum {
    FAULT_NONE,
    FAULT_LAUNCH_HANGS,
    FAULT_GRAPH_HANGS,
    FAULT_GRAPH_IS_SKIPPED,
    FAULT_ABORT_HANGS
} StandinFault;

/* Real cuDNN compiles fused engines only where there is a driver, so one is made up for each such graph. */
typedef enum {
    FUSED_WIN,
    FUSED_ARE_SLOW,
    FUSED_SUM_WRONGLY,
    FUSED_STORE_NOTHING,
    FUSED_PASS_ZEROS, /* their ReLU's gate is open at 0 */
    FUSED_ARE_REFUSED,
    FUSED_CRASH
} FusedEngines;

/* The program takes some from CONVOY_STANDIN_GPUS, CONVOY_STANDIN_FAULT and CONVOY_STANDIN_PLANS_ONLY. */
typedef struct {
    int gpu_count;
    int capability;                  /* such as 90 */
    int driver_version;              /* such as 13000; 0 for none */
    int64_t memory_bytes;            /* of each GPU */
    int cudnn_version, nccl_version; /* 0 for those of the headers */
    bool lacks_kernel_image, lacks_peer_links;
    StandinFault fault;
    bool plans_only;      /* memory is never touched and no work runs, so any size can be prepared */
    bool nccl_blocks;     /* ncclGroupEnd waits for the stream, as it does when the launch queue is full */
    int refusing_engines; /* the first so many of each convolution's plans fail to execute */
    FusedEngines fused_engines;

    bool descends;       /* blocks and threads run from the last to the first */
    int dropped_barrier; /* the n-th __syncthreads of the source to be reached does nothing; 0 for none */
    DroppedWaits dropped_waits;
} StandinSettings;

typedef struct {
    StandinSettings settings;

    bool has_crashed; /* every wait for a stream fails from then on */
    int barriers_seen;
    int64_t live_objects; /* allocations, streams, events, graphs, descriptors, handles, communicators */
    int64_t graph_launches, nccl_operations, plans_made;
    int64_t launches, captured_launches, largest_graph; /* kernels, convolutions and clearings */
    int64_t copies_through_host;                        /* between GPUs */
    int64_t accessed_bytes; /* by our kernels, apart from tables and partial sums; and cuDNN's tensors */
    int64_t convolutions_of_zeros;
    int64_t fused_launches, fused_graphs, fused_graphs_with_engines; /* the last in real cuDNN */
    uint64_t peers[64];                                              /* of each GPU, as bits */
    int aborts_begun;
    /* Each plan is given an arbitrary duration. */
    int last_plan_duration, shortest_plan_duration;
    bool last_plan_used_tensor_cores;
} Standin;

#define STANDIN_DEFAULTS                                                                                     \
    { .gpu_count = 4, .capability = 90, .driver_version = 99000, .memory_bytes = INT64_C(80) << 30 }

/* Exported from the module. Change it only while no worker runs. */
extern Standin convoy_standin;
