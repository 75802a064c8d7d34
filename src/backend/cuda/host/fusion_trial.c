#include "backend/cuda/host/fusion_trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"

enum { SAMPLE_BYTES = 256 << 10, SAMPLED_PARTS = 4 };

typedef struct {
    CudaBackend *cuda;
    const NodeSpec *spec;
    char *memory, *scratch;
    int64_t map_bytes; /* the 16-bit operands come first, and then the others */
    int64_t operand_bytes, size_bytes;
    void *operands[ROLE_COUNT];
} FusionTrial;

/* The two rows of the sums, which depend on every element, and the two ends of the result. */
typedef struct {
    DType dtype;
    int64_t count;
    char values[SAMPLE_BYTES];
} ResultSample;

static Role sums_role(const NodeSpec *spec) {
    return cvy_spec_has(spec, ROLE_MOMENTS) ? ROLE_MOMENTS : ROLE_GRAD_SUMS;
}

/* The result lies over the addend, as it may in a step. */
static convoy_status allocate(FusionTrial *trial, convoy_error *err) {
    const NodeSpec *spec = trial->spec;
    int64_t offsets[ROLE_COUNT] = {0};
    for (int is_fp32 = 0; is_fp32 < 2; is_fp32++) {
        trial->map_bytes = trial->operand_bytes;
        for (int role = 0; role < ROLE_COUNT; role++) {
            const TensorSpec *tensor = &spec->operands[role];
            if (!cvy_spec_has(spec, role) || (tensor->dtype == DTYPE_F32) != is_fp32)
                continue;
            const Role shared = role == ROLE_RESULT && cvy_spec_has(spec, ROLE_ADDEND)   ? ROLE_ADDEND
                                : role == ROLE_BN_INPUT && spec->stages.gate_is_bn_input ? ROLE_GATE
                                                                                         : (Role)role;
            offsets[role] = (int)shared == role ? trial->operand_bytes : offsets[shared];
            trial->operand_bytes += (int)shared == role ? cvy_round_up(cvy_spec_span_bytes(tensor), 256) : 0;
        }
    }
    trial->size_bytes =
        trial->operand_bytes + cvy_cuda_lower(spec, &trial->cuda->config, NULL, NULL).scratch_bytes;
    Device *device = &trial->cuda->gpu->device;
    CVY_TRY(device->allocate(device, MEMORY_DEVICE, trial->size_bytes, (void **)&trial->memory, err));
    trial->scratch = trial->memory + trial->operand_bytes;
    for (int role = 0; role < ROLE_COUNT; role++)
        trial->operands[role] = trial->memory + offsets[role];
    return CONVOY_OK;
}

/* Gives whether every launch was taken. */
static bool launches(const FusionTrial *trial, const ReadyNode *node, int runs) {
    for (int i = 0; i < runs * node->count; i++)
        if (cvy_ready_launch_queue(trial->cuda, &node->launches[i % node->count], trial->operands,
                                   trial->scratch, NULL))
            return (void)cudaGetLastError(), false;
    return true;
}

static convoy_status take_samples(const FusionTrial *trial, ResultSample *samples, convoy_error *err) {
    Device *device = &trial->cuda->gpu->device;
    for (int part = 0; part < SAMPLED_PARTS; part++) {
        const Role role = part < 2 ? sums_role(trial->spec) : ROLE_RESULT;
        const TensorSpec *tensor = &trial->spec->operands[role];
        const int64_t element_bytes = cvy_dtype_bytes(tensor->dtype),
                      elements = cvy_spec_span_bytes(tensor) / element_bytes,
                      count = cvy_min(part < 2 ? tensor->c : elements, SAMPLE_BYTES / element_bytes);
        samples[part].dtype = tensor->dtype;
        samples[part].count = count;
        CVY_TRY(device->copy(device, LANE_COMPUTE, samples[part].values,
                             (char *)trial->operands[role] + part % 2 * (elements - count) * element_bytes,
                             count * element_bytes, err));
    }
    return device->synchronize(device, LANE_COMPUTE, err);
}

/* A gate without coefficients is a ReLU's result, so what an engine does at exactly zero decides all. */
static convoy_status fill(const FusionTrial *trial, convoy_error *err) {
    Engines *engines = &trial->cuda->engines;
    const NodeSpec *spec = trial->spec;
    const DType dtype = spec->operands[ROLE_X].dtype;
    CVY_TRY(cvy_engines_fill(engines, trial->memory, trial->map_bytes / 2, dtype, false, err));
    if (cvy_spec_has(spec, ROLE_GATE) && !cvy_spec_has(spec, ROLE_GATE_COEF))
        CVY_TRY(cvy_engines_fill(engines, trial->operands[ROLE_GATE],
                                 cvy_spec_span_bytes(&spec->operands[ROLE_GATE]) / 2, dtype, true, err));
    return cvy_engines_fill(engines, trial->memory + trial->map_bytes,
                            (trial->operand_bytes - trial->map_bytes) / 4, DTYPE_F32, false, err);
}

/* Leaves the time at INT64_MAX where the node does not run. */
static convoy_status run(const FusionTrial *trial, const ReadyNode *node, ResultSample *samples,
                         int64_t *elapsed_ns, convoy_error *err) {
    Engines *engines = &trial->cuda->engines;
    *elapsed_ns = INT64_MAX;
    CVY_TRY(fill(trial, err));
    bool runs = launches(trial, node, 1);
    CVY_TRY(take_samples(trial, samples, err));
    int64_t measured_ns = 0;
    cvy_stopwatch_begin(engines->stopwatch);
    runs = runs && launches(trial, node, TIMED_RUNS);
    cvy_stopwatch_end(engines->stopwatch, &measured_ns);
    cvy_stopwatch_settle(engines->stopwatch);
    if (runs)
        *elapsed_ns = measured_ns;
    return engines->gpu->device.synchronize(&engines->gpu->device, LANE_COMPUTE, err);
}

/* In the root mean square, to twice the rounding of bf16, since the two round at different places. */
static bool agree(const ResultSample *wanted, const ResultSample *got) {
    for (int part = 0; part < SAMPLED_PARTS; part++) {
        double errors = 0, sizes = 0;
        for (int64_t i = 0; i < wanted[part].count; i++) {
            const double value = cvy_element_load(wanted[part].dtype, wanted[part].values, i),
                         error = cvy_element_load(got[part].dtype, got[part].values, i) - value;
            errors += error * error;
            sizes += value * value;
        }
        if (!(sqrt(errors) <= 0x1p-7 * sqrt(sizes)))
            return false;
    }
    return true;
}

/* Gives the engine's launch the fastest plan that wins, or none. */
static convoy_status race(const FusionTrial *trial, const ReadyNode *unfused, const ReadyNode *fused,
                          ReadyLaunch *engine, ResultSample *samples, convoy_error *err) {
    Engines *engines = &trial->cuda->engines;
    Descriptor winner = NULL;
    int64_t least_ns, elapsed_ns;
    CVY_TRY(run(trial, unfused, samples, &least_ns, err));
    for (EngineSearch search = SEARCH_HEURISTIC; search <= SEARCH_COMPILED && !winner;
         search += SEARCH_COMPILED) {
        Candidates candidates; /* none, where an older cuDNN refuses the graph */
        cvy_cudnn_find_plans(&engines->rules, &engine->launch.problem, search, &engines->descriptors,
                             &candidates, NULL);
        for (int i = 0; i < candidates.count; i++) {
            engine->plan = candidates.plans[i];
            convoy_error fault;
            if (run(trial, fused, samples + SAMPLED_PARTS, &elapsed_ns, &fault) != CONVOY_OK)
                return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                                "a fused engine of cuDNN failed in its trial, so give `no-fused-engines`: %s",
                                fault.message);
            if (elapsed_ns >= least_ns)
                continue;
            if (!agree(samples, samples + SAMPLED_PARTS)) {
                cvy_log(&engines->logger, CONVOY_LOG_WARNING,
                        "a fused engine of cuDNN gives other results for a convolution of %" PRId64
                        " to %" PRId64 " channels, and is passed over",
                        engine->launch.problem.c, engine->launch.problem.k);
            } else {
                least_ns = elapsed_ns;
                winner = engine->plan;
            }
        }
    }
    engine->plan = winner;
    return CVY_PUSH(engines->chosen, (ChosenEngine){engine->launch.problem, winner}) ? CONVOY_OK
                                                                                     : CVY_OUT_OF_MEMORY(err);
}

static convoy_status hold_trial(CudaBackend *cuda, const NodeSpec *spec, const ReadyNode *unfused,
                                const ReadyNode *fused, ReadyLaunch *engine, convoy_error *err) {
    if (!cuda->engines.has_announced_fusion)
        cvy_log(&cuda->engines.logger, CONVOY_LOG_INFO,
                "trying cuDNN's fused engines, which may take a minute or two to compile; `no-fused-engines` "
                "starts sooner");
    cuda->engines.has_announced_fusion = true;
    FusionTrial trial = {cuda, spec};
    convoy_status status = allocate(&trial, err);
    if (status != CONVOY_OK)
        return status == CONVOY_ERROR_MEMORY ? CONVOY_OK : status;
    ResultSample *samples = calloc(2 * SAMPLED_PARTS, sizeof *samples);
    status = samples ? race(&trial, unfused, fused, engine, samples, err) : CVY_OUT_OF_MEMORY(err);
    cuda->gpu->device.release(&cuda->gpu->device, MEMORY_DEVICE, trial.memory, trial.size_bytes);
    free(samples);
    return status;
}

convoy_status cvy_fusion_try(CudaBackend *cuda, const NodeSpec *spec, ReadyNode **node, convoy_error *err) {
    ReadyNode *fused;
    ReadyLaunch *engine = NULL;
    convoy_status status = cvy_ready_node_create(cuda, spec, &cuda->config, &fused, err);
    for (int i = 0; status == CONVOY_OK && i < fused->count; i++)
        engine = fused->launches[i].launch.problem.epilogue ? &fused->launches[i] : engine;
    /* Nodes that differ only in what follows the sums, as a recomputed one does, share a verdict. */
    const ChosenEngine *known = engine ? cvy_engines_recall(&cuda->engines, &engine->launch.problem) : NULL;
    if (known)
        engine->plan = known->plan;
    else if (engine)
        status = hold_trial(cuda, spec, *node, fused, engine, err);
    const bool wins = status == CONVOY_OK && engine && engine->plan;
    free(wins ? *node : fused);
    *node = wins ? fused : *node;
    return status;
}
