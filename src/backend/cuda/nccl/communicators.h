/* The life of a job's NCCL communicators. They are non-blocking, so that no call can hang on a lost peer, and
 * a watchdog thread aborts them on a failure, which frees whoever is blocked behind their kernels. */
#pragma once

#include <nccl.h>

#include "backend/cuda/host/gpu.h"
#include "backend/cuda/module.h"

/* A worker. */
typedef struct {
    Gpu *gpu;             /* NULL for those of other ranks */
    pthread_mutex_t lock; /* for all below, and held during calls on the communicators */
    ncclComm_t *comms;    /* by group, then one of all workers; NULL where there is none, or no longer */
    cudaEvent_t finished; /* the latest operation outside a graph */
    _Atomic int64_t started_ns; /* of that operation, or 0 once it is seen to have finished */
} Member;

typedef struct {
    FabricConfig config;
    const WorldCalls *world;
    Member *members;
    pthread_t watchdog;
    bool has_watchdog;
    atomic_bool is_closing, has_failed;
    pthread_mutex_t lock; /* for setting the failure */
    convoy_error failure;
} Communicators;

/* Collective. `config` and `world` are set by the caller. Close them whether or not this succeeds. */
convoy_status cvy_nccl_open(Communicators *all, convoy_error *err);
void cvy_nccl_close(Communicators *all);
/* Collective. */
convoy_status cvy_nccl_gpus_are_distinct(const FabricConfig *config, const WorldCalls *world, bool *distinct,
                                         convoy_error *err);

/* Where a group's communicator lies in Member.comms. */
int cvy_nccl_slot(const FabricConfig *config, int group);
/* -1 for a worker outside the group. */
int cvy_nccl_place(const Group *group, int worker);

/* Fails the job, and gives the first reason that it failed for. */
convoy_status cvy_nccl_fail(Communicators *all, const convoy_error *reason, convoy_error *err);
/* Fails the job unless `result` is success or progress. */
convoy_status cvy_nccl_check(Communicators *all, ncclResult_t result, convoy_error *err);
/* One round of a wait that began at `since_ns`: fails on any error or past the time-out, else sleeps briefly.
 */
convoy_status cvy_nccl_linger(Communicators *all, int worker, int64_t since_ns, convoy_error *err);
/* Waits until the worker's calls have taken effect, which for an operation means that it is queued. */
convoy_status cvy_nccl_settle(Communicators *all, int worker, convoy_error *err);
