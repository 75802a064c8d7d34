#include "backend/cuda/host/engines.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum { TIMED_RUNS = 3 };

convoy_status cvy_engines_start(Engines *engines, Gpu *gpu, const BackendConfig *config, convoy_error *err) {
    *engines = (Engines){gpu, {NULL, config->tf32, config->deterministic}, config->logger};
    CUDA_TRY(cudaEventCreateWithFlags(&engines->started, cudaEventDefault), "creating an event");
    CUDA_TRY(cudaEventCreateWithFlags(&engines->finished, cudaEventDefault), "creating an event");
    cudnnHandle_t handle;
    CVY_TRY(cvy_cudnn_check(cudnnCreate(&handle), "starting", err));
    engines->rules.handle = handle;
    return cvy_cudnn_check(cudnnSetStream(handle, gpu->lanes[LANE_COMPUTE]), "starting", err);
}

void cvy_engines_stop(Engines *engines) {
    cvy_cudnn_free(&engines->descriptors);
    free(engines->chosen.items);
    if (engines->rules.handle)
        cudnnDestroy(engines->rules.handle);
    if (engines->started)
        (void)cudaEventDestroy(engines->started);
    if (engines->finished)
        (void)cudaEventDestroy(engines->finished);
}

/* Memory to try engines on. */
typedef struct {
    void *tensors[CONV_TENSOR_COUNT], *workspace;
} TrialMemory;

/* An engine that refuses to run takes forever. */
static convoy_status time_plan(Engines *engines, cudnnBackendDescriptor_t plan, const TrialMemory *memory,
                               float *milliseconds, convoy_error *err) {
    cudaStream_t stream = engines->gpu->lanes[LANE_COMPUTE];
    int runs = engines->rules.deterministic ? 0 : TIMED_RUNS;
    *milliseconds = INFINITY;
    /* The first run loads the engine's code, which must also not be left until a graph is being captured. */
    for (int run = 0; run <= runs; run++) {
        if (cvy_cudnn_execute(engines->rules.handle, plan, memory->tensors, memory->workspace)) {
            (void)cudaGetLastError();
            return CONVOY_OK;
        }
        if (run == 0)
            CUDA_TRY(cudaEventRecord(engines->started, stream), "timing a convolution");
    }
    CUDA_TRY(cudaEventRecord(engines->finished, stream), "timing a convolution");
    CUDA_TRY(cudaStreamSynchronize(stream), "timing a convolution");
    return cvy_cuda_check(cudaEventElapsedTime(milliseconds, engines->started, engines->finished),
                          "timing a convolution", err);
}

static convoy_status take_fastest(Engines *engines, const Candidates *candidates, const TrialMemory *memory,
                                  cudnnBackendDescriptor_t *plan, convoy_error *err) {
    float best = INFINITY;
    for (int i = 0; i < candidates->count && !(*plan && engines->rules.deterministic); i++) {
        float milliseconds;
        CVY_TRY(time_plan(engines, candidates->plans[i], memory, &milliseconds, err));
        if (milliseconds < best) {
            best = milliseconds;
            *plan = candidates->plans[i];
        }
    }
    return CONVOY_OK;
}

/* Leaves *plan NULL where no candidate runs. */
static convoy_status try_candidates(Engines *engines, const ConvLayout *layout, const Candidates *candidates,
                                    cudnnBackendDescriptor_t *plan, convoy_error *err) {
    int64_t offsets[CONV_TENSOR_COUNT + 1] = {0};
    for (int i = 0; i < CONV_TENSOR_COUNT; i++) {
        const TensorSpec *tensor = &layout->tensors[i].spec;
        offsets[i + 1] =
            offsets[i] +
            cvy_round_up(cvy_spec_pixels(tensor) * tensor->c * cvy_dtype_bytes(tensor->dtype), 256);
    }
    int64_t size_bytes = offsets[CONV_TENSOR_COUNT] + candidates->workspace_bytes + 256;
    Device *device = &engines->gpu->device;
    void *block;
    convoy_status status = device->allocate(device, MEMORY_DEVICE, size_bytes, &block, err);
    if (status == CONVOY_ERROR_MEMORY) {
        if (!engines->has_warned)
            cvy_log(&engines->logger, CONVOY_LOG_WARNING,
                    "GPU %d has no memory left to time convolutions, so cuDNN's first choices are used",
                    engines->gpu->index);
        engines->has_warned = true;
        *plan = candidates->plans[0];
        return CONVOY_OK;
    }
    CVY_TRY(status);
    TrialMemory memory = {.workspace = (char *)block + offsets[CONV_TENSOR_COUNT]};
    for (int i = 0; i < CONV_TENSOR_COUNT; i++)
        memory.tensors[i] = (char *)block + offsets[i];
    status = take_fastest(engines, candidates, &memory, plan, err);
    device->release(device, MEMORY_DEVICE, block, size_bytes);
    return status;
}

static convoy_status refuse(const ConvProblem *problem, convoy_error *err) {
    const char *what = problem->op == OP_CONV             ? ""
                       : problem->op == OP_CONV_DATA_GRAD ? "data gradient of a "
                                                          : "weight gradient of a ";
    return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                    "cuDNN has no engine on this GPU for the %s%" PRId64 "x%" PRId64
                    " convolution of %" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 " to %" PRId64
                    " channels in %s; try another --precision, a smaller --batch or a newer cuDNN",
                    what, problem->r, problem->s, problem->n, problem->h, problem->w, problem->c, problem->k,
                    cvy_dtype_name((DType)problem->dtype));
}

convoy_status cvy_engines_choose(Engines *engines, const ConvLayout *layout, cudnnBackendDescriptor_t *plan,
                                 convoy_error *err) {
    const ConvProblem *problem = &layout->problem;
    for (int64_t i = 0; i < engines->chosen.count; i++) {
        if (memcmp(&engines->chosen.items[i].problem, problem, sizeof *problem) == 0) {
            *plan = engines->chosen.items[i].plan;
            return CONVOY_OK;
        }
    }
    *plan = NULL;
    for (int search = 0; search < SEARCH_COUNT && !*plan; search++) {
        Candidates candidates;
        CVY_TRY(
            cvy_cudnn_find_plans(&engines->rules, problem, search, &engines->descriptors, &candidates, err));
        if (candidates.count > 0)
            CVY_TRY(try_candidates(engines, layout, &candidates, plan, err));
    }
    if (!*plan)
        return refuse(problem, err);
    return CVY_PUSH(engines->chosen, (ChosenEngine){*problem, *plan}) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}
