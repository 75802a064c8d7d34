/* Records the compute lane, and NCCL's, as a CUDA graph, and replays it with one launch. */
#include <stdlib.h>

#include "backend/cuda/host/gpu.h"

struct Recording {
    cudaGraphExec_t graph;
    bool holds_comm;
    Recording *next;
};

static convoy_status order_if(bool holds_comm, Gpu *gpu, Lane first, Lane then, convoy_error *err) {
    return holds_comm ? gpu->device.order(&gpu->device, first, then, err) : cvy_gpu_select(gpu, err);
}

convoy_status cvy_gpu_capture_begin(Backend *backend, bool communicates, convoy_error *err) {
    Gpu *gpu = (Gpu *)backend->device;
    CVY_TRY(cvy_gpu_select(gpu, err));
    /* Thread-local, so that other workers and the input thread may go on allocating and waiting. */
    CUDA_TRY(cudaStreamBeginCapture(gpu->lanes[LANE_COMPUTE], cudaStreamCaptureModeThreadLocal),
             "starting a graph");
    gpu->is_capturing = true;
    gpu->captures_comm = communicates;
    /* A captured lane cannot wait for one outside the capture, so this one is taken in from the start. */
    return order_if(communicates, gpu, LANE_COMPUTE, LANE_COMM, err);
}

convoy_status cvy_gpu_capture_end(Backend *backend, void **out, convoy_error *err) {
    Gpu *gpu = (Gpu *)backend->device;
    *out = NULL;
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    convoy_status joined = order_if(gpu->captures_comm, gpu, LANE_COMM, LANE_COMPUTE, err);
    cudaError_t result = cudaStreamEndCapture(gpu->lanes[LANE_COMPUTE], &graph);
    gpu->is_capturing = false;
    /* Without the flag, communication would lose its priority over compute. */
    if (joined == CONVOY_OK && result == cudaSuccess)
        result = cudaGraphInstantiateWithFlags(&executable, graph, cudaGraphInstantiateFlagUseNodePriority);
    if (graph)
        (void)cudaGraphDestroy(graph);
    CVY_TRY(joined);
    CUDA_TRY(result, "making a graph of the step (`no-graph` runs without one)");

    Recording *recording = malloc(sizeof *recording);
    if (!recording) {
        (void)cudaGraphExecDestroy(executable);
        return CVY_OUT_OF_MEMORY(err);
    }
    pthread_mutex_lock(&gpu->lock);
    *recording = (Recording){executable, gpu->captures_comm, gpu->recordings};
    *out = gpu->recordings = recording;
    pthread_mutex_unlock(&gpu->lock);
    return CONVOY_OK;
}

convoy_status cvy_gpu_replay(Backend *backend, void *recording, convoy_error *err) {
    Gpu *gpu = (Gpu *)backend->device;
    /* The graph's communication must follow whatever was started outside it. */
    CVY_TRY(order_if(((Recording *)recording)->holds_comm, gpu, LANE_COMM, LANE_COMPUTE, err));
    return cvy_cuda_check(cudaGraphLaunch(((Recording *)recording)->graph, gpu->lanes[LANE_COMPUTE]),
                          "launching the step's graph", err);
}

static void retire(Recording *recording) {
    if (recording->graph)
        (void)cudaGraphExecDestroy(recording->graph);
    recording->graph = NULL;
}

void cvy_gpu_retire_recordings(Gpu *gpu) {
    (void)cvy_gpu_select(gpu, NULL);
    pthread_mutex_lock(&gpu->lock);
    for (Recording *recording = gpu->recordings; recording; recording = recording->next)
        retire(recording);
    pthread_mutex_unlock(&gpu->lock);
}

void cvy_gpu_discard(Backend *backend, void *recording) {
    Gpu *gpu = (Gpu *)backend->device;
    if (!recording)
        return;
    (void)cvy_gpu_select(gpu, NULL);
    pthread_mutex_lock(&gpu->lock);
    Recording **link = &gpu->recordings;
    while (*link != recording)
        link = &(*link)->next;
    *link = (*link)->next;
    retire(recording);
    pthread_mutex_unlock(&gpu->lock);
    free(recording);
}
