/* Communication among the workers of a job, which are threads of one or many ranks. */
#pragma once

#include "base/device.h"
#include "comm/world.h"

typedef struct {
    int size;
    const int *workers; /* ascending; a worker's place here is its index as a member */
} Group;

typedef struct FabricConfig {
    World *world;
    int worker_count;
    const int *rank_of_worker;
    Device *const *devices; /* by worker; NULL for those of other ranks */
    int group_count;
    const Group *groups; /* the same on all ranks */
    double timeout_seconds;
    convoy_logger logger;
} FabricConfig;

typedef enum {
    COMM_ALL_REDUCE,     /* data = the sum over the group, the same bits on every member */
    COMM_REDUCE,         /* the root's data = the sum; the others' becomes undefined */
    COMM_BROADCAST,      /* data = the root's */
    COMM_REDUCE_SCATTER, /* member i's i-th of `size` equal parts = that part's sum; the rest is undefined */
    COMM_ALL_GATHER,     /* the i-th of `size` equal parts = member i's */
    COMM_SEND,           /* may last until it is received */
    COMM_RECEIVE
} CommKind;

/* In place, on the worker's device memory. */
typedef struct {
    CommKind kind;
    int group, root; /* a collective's root is a member index; a transfer's is the other worker */
    void *data;
    int64_t count;
    DType dtype; /* f32, bf16 or f16; a transfer counts bytes */
} CommOp;

static inline bool cvy_comm_is_transfer(const CommOp *op) {
    return op->kind >= COMM_SEND;
}

typedef struct Fabric Fabric;
struct Fabric {
    const char *name;   /* "threads", "threads+mpi", "nccl" */
    bool is_capturable; /* start and wait only queue work on the device */

    /* Called on the worker's thread. The operation follows the compute queued so far and the worker's
     * earlier operations, and makes progress while the worker computes. */
    convoy_status (*start)(Fabric *fabric, int worker, const CommOp *op, convoy_error *err);
    /* The worker's later compute follows every operation that it has started. */
    convoy_status (*wait)(Fabric *fabric, int worker, convoy_error *err);
    /* Blocks until the worker's compute lane is idle, or a peer has failed or stayed silent too long. */
    convoy_status (*drain)(Fabric *fabric, int worker, convoy_error *err);
    /* From any thread: makes present and later waits fail with this reason. */
    void (*abort)(Fabric *fabric, const convoy_error *reason);
    void (*destroy)(Fabric *fabric);
};

/* The general fabric: copies and sums between threads, MPI between ranks. Collective; the configuration's
 * arrays outlive the fabric. */
convoy_status cvy_fabric_create(const FabricConfig *config, Fabric **out, convoy_error *err);
