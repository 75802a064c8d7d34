/* One worker's streams and memory on a GPU. Several workers may each have a Gpu on the same card. */
#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>

#include "backend/backend.h"

typedef struct Recording Recording;

typedef struct {
    Device device;
    int index;
    NcclUse nccl;
    cudaStream_t lanes[LANE_COUNT];
    cudaStream_t setup; /* clears new memory, so that allocating never touches a lane under capture */
    cudaEvent_t marks[LANE_COUNT];
    atomic_int references; /* the back end's and the fabric's, which may end in either order */
    atomic_bool is_capturing;
    bool captures_comm; /* the communication lane is in the capture too */

    pthread_mutex_t lock; /* for the marks and all below */
    Recording *recordings;
    convoy_error failure; /* once NCCL is aborted, the lanes finish with meaningless data */
} Gpu;

/* `doing` completes "CUDA failed while ...". */
convoy_status cvy_cuda_check(cudaError_t result, const char *doing, convoy_error *err);
#define CUDA_TRY(call, doing) CVY_TRY(cvy_cuda_check(call, doing, err))

convoy_status cvy_gpu_create(int index, Gpu **out, convoy_error *err);
Gpu *cvy_gpu_retain(Device *device);
void cvy_gpu_release(Gpu *gpu);
/* Makes it the calling thread's current device. */
convoy_status cvy_gpu_select(const Gpu *gpu, convoy_error *err);
/* Lets copies go straight to the peer where the cards allow it; else they go through the host. */
convoy_status cvy_gpu_reach(const Gpu *gpu, const Gpu *peer, convoy_error *err);
/* From now on, synchronizing a lane fails with this reason. */
void cvy_gpu_fail(Gpu *gpu, const convoy_error *reason);

convoy_status cvy_gpu_capture_begin(Backend *backend, bool communicates, convoy_error *err);
convoy_status cvy_gpu_capture_end(Backend *backend, void **recording, convoy_error *err);
convoy_status cvy_gpu_replay(Backend *backend, void *recording, convoy_error *err);
void cvy_gpu_discard(Backend *backend, void *recording);
/* NCCL cannot free a communicator while a graph refers to it. The recordings can then only be discarded. */
void cvy_gpu_retire_recordings(Gpu *gpu);
