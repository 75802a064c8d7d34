#include "backend/cuda/host/engines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/host/launcher.h"
#include "base/sizes.h"

convoy_status cvy_engines_start(Engines *engines, Gpu *gpu, const BackendConfig *config, convoy_error *err) {
    *engines = (Engines){gpu,
                         {NULL, config->tf32, config->deterministic},
                         !config->deterministic && !config->no_engine_timing,
                         config->logger};
    CVY_TRY(cvy_stopwatch_create(gpu, 16, &engines->stopwatch, err));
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
    cvy_stopwatch_destroy(engines->stopwatch);
}

convoy_status cvy_engines_fill(Engines *engines, void *memory, int64_t count, DType dtype, bool rectifies,
                               convoy_error *err) {
    KernelArgs args = {.stages.activation = rectifies ? ACTIVATION_RELU : ACTIVATION_NONE,
                       .operands[ROLE_RESULT] = {memory, count, count, 1, 1, 1, (int16_t)dtype, true}};
    return cvy_cuda_check(cvy_cuda_launch_flat("noise", &args, count, engines->gpu->lanes[LANE_COMPUTE]),
                          "launching a kernel", err);
}

/* Memory to try engines on. */
typedef struct {
    void *tensors[ENGINE_TENSOR_COUNT], *workspace;
} TrialMemory;

static bool executes(Engines *engines, cudnnBackendDescriptor_t plan, const TrialMemory *memory, int runs) {
    for (int run = 0; run < runs; run++)
        if (cvy_cudnn_execute(engines->rules.handle, plan, memory->tensors, memory->workspace))
            return (void)cudaGetLastError(), false;
    return true;
}

static convoy_status take_fastest(Engines *engines, const Candidates *candidates, const TrialMemory *memory,
                                  bool times, ChosenEngine *best, convoy_error *err) {
    for (int i = 0; i < candidates->count && (times || !best->plan); i++) {
        /* The first run loads the engine's code, which must also not be left until a graph is captured. */
        bool runs = executes(engines, candidates->plans[i], memory, 1);
        int64_t elapsed_ns = 0;
        if (runs && times) {
            cvy_stopwatch_begin(engines->stopwatch);
            runs = executes(engines, candidates->plans[i], memory, TIMED_RUNS);
            cvy_stopwatch_end(engines->stopwatch, &elapsed_ns);
            cvy_stopwatch_settle(engines->stopwatch);
        }
        CUDA_TRY(cudaStreamSynchronize(engines->gpu->lanes[LANE_COMPUTE]), "trying a convolution engine");
        if (runs && (!best->plan || elapsed_ns < best->elapsed_ns)) {
            best->plan = candidates->plans[i];
            best->elapsed_ns = elapsed_ns;
        }
    }
    return CONVOY_OK;
}

/* Leaves the plan NULL where no candidate runs. */
static convoy_status try_candidates(Engines *engines, const Candidates *candidates, bool times,
                                    ChosenEngine *best, convoy_error *err) {
    int64_t offsets[CONV_TENSOR_COUNT + 1] = {0}, element_bytes = cvy_dtype_bytes((DType)best->problem.dtype);
    for (ConvTensor i = 0; i < CONV_TENSOR_COUNT; i++) {
        TensorSpec tensor = cvy_cuda_conv_tensor(&best->problem, i);
        offsets[i + 1] = offsets[i] + cvy_round_up(cvy_spec_pixels(&tensor) * tensor.c * element_bytes, 256);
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
        best->plan = candidates->plans[0];
        return CONVOY_OK;
    }
    CVY_TRY(status);
    TrialMemory memory = {.workspace = (char *)block + offsets[CONV_TENSOR_COUNT]};
    for (int i = 0; i < CONV_TENSOR_COUNT; i++)
        memory.tensors[i] = (char *)block + offsets[i];
    if (times)
        status = cvy_engines_fill(engines, block, offsets[CONV_TENSOR_COUNT] / element_bytes,
                                  (DType)best->problem.dtype, false, err);
    if (status == CONVOY_OK)
        status = take_fastest(engines, candidates, &memory, times, best, err);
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
                    " channels in %s; try another `precision`, a smaller `batch` or a newer cuDNN",
                    what, problem->r, problem->s, problem->n, problem->h, problem->w, problem->c, problem->k,
                    cvy_dtype_name((DType)problem->dtype));
}

static convoy_status search(Engines *engines, bool times, ChosenEngine *best, convoy_error *err) {
    for (int where = 0; where < SEARCH_COUNT && !best->plan; where++) {
        Candidates candidates;
        CVY_TRY(cvy_cudnn_find_plans(&engines->rules, &best->problem, where, &engines->descriptors,
                                     &candidates, err));
        if (candidates.count > 0)
            CVY_TRY(try_candidates(engines, &candidates, times, best, err));
    }
    return best->plan ? CONVOY_OK : refuse(&best->problem, err);
}

const ChosenEngine *cvy_engines_recall(const Engines *engines, const ConvProblem *problem) {
    for (int64_t i = 0; i < engines->chosen.count; i++)
        if (memcmp(&engines->chosen.items[i].problem, problem, sizeof *problem) == 0)
            return &engines->chosen.items[i];
    return NULL;
}

convoy_status cvy_engines_choose(Engines *engines, const ConvProblem *problem, cudnnBackendDescriptor_t *plan,
                                 convoy_error *err) {
    const ChosenEngine *known = cvy_engines_recall(engines, problem);
    if (known)
        return *plan = known->plan, CONVOY_OK;
    ChosenEngine best = {*problem};
    CVY_TRY(search(engines, engines->times, &best, err));
    *plan = best.plan;
    return CVY_PUSH(engines->chosen, best) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

double cvy_engines_least_seconds(Engines *engines, const ConvProblem *problem) {
    ChosenEngine best = {*problem};
    bool found =
        cvy_gpu_select(engines->gpu, NULL) == CONVOY_OK && search(engines, true, &best, NULL) == CONVOY_OK;
    return found ? 1e-9 * (double)best.elapsed_ns / TIMED_RUNS : 0;
}
