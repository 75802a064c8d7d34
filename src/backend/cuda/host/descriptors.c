#include "backend/cuda/host/descriptors.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum { MAX_CONFIGS = 128 };

convoy_status cvy_cudnn_check(cudnnStatus_t result, const char *doing, convoy_error *err) {
    if (result == CUDNN_STATUS_SUCCESS)
        return CONVOY_OK;
    char detail[256] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    detail[strcspn(detail, "\n")] = '\0';
    if (result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY,
                        "the GPU ran out of memory in cuDNN while %s; lower `batch` or `memory-limit`",
                        doing);
    return CVY_FAIL(
        err, CONVOY_ERROR_DEVICE,
        "cuDNN failed while %s: %s %s; check that all of cuDNN's libraries are of one version and "
        "match the CUDA toolkit",
        doing, cudnnGetErrorString(result), detail);
}

void cvy_cudnn_free(Descriptors *owner) {
    while (owner->count > 0)
        cudnnBackendDestroyDescriptor(owner->items[--owner->count]);
    free(owner->items);
    *owner = (Descriptors){0};
}

/* A heuristic that fails has no engines to offer, which is no error. */
static int64_t list_configs(Descriptors *owner, Descriptor graph, EngineSearch search, Descriptor *configs) {
    DescriptorBuilder builder = {owner};
    cudnnBackendHeurMode_t mode = search == SEARCH_FALLBACK ? CUDNN_HEUR_MODE_FALLBACK : CUDNN_HEUR_MODE_A;
    Descriptor heuristic = create(&builder, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    attach(&builder, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(&builder, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    finalize(&builder, heuristic);
    int64_t count =
        get(&builder, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL);
    count = cvy_min(count, MAX_CONFIGS);
    for (int64_t i = 0; i < count; i++)
        configs[i] = create(&builder, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    /* The first count is only a bound. */
    return count == 0 ? 0
                      : cvy_min(count, get(&builder, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                           CUDNN_TYPE_BACKEND_DESCRIPTOR, count, configs));
}

static bool breaks_rules(const EngineRules *rules, const ConvProblem *problem,
                         cudnnBackendNumericalNote_t note) {
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return problem->dtype == DTYPE_F32 && !rules->tf32;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
        return true;
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
        /* Recomputation must repeat the forward pass, but for the order of a fused engine's sums. */
        return rules->deterministic || (problem->op == OP_CONV && !problem->epilogue);
    default:
        return false;
    }
}

static bool is_allowed(DescriptorBuilder *builder, const EngineRules *rules, const ConvProblem *problem,
                       EngineSearch search, Descriptor config) {
    enum { MAX_NOTES = 32 }; /* a later cuDNN may know more than this one's header */
    cudnnBackendNumericalNote_t numerical[MAX_NOTES];
    cudnnBackendBehaviorNote_t behaviour[MAX_NOTES];
    Descriptor engine = create(builder, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(builder, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    int64_t count = get(builder, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        MAX_NOTES, numerical);
    for (int64_t i = 0; i < count; i++)
        if (breaks_rules(rules, problem, numerical[i]))
            return false;
    bool is_compiled = false;
    count =
        get(builder, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, MAX_NOTES, behaviour);
    for (int64_t i = 0; i < count; i++) {
        if (behaviour[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)
            is_compiled = true;
    }
    return !builder->status && is_compiled == (search == SEARCH_COMPILED);
}

convoy_status cvy_cudnn_find_plans(const EngineRules *rules, const ConvProblem *problem, EngineSearch search,
                                   Descriptors *owner, Candidates *out, convoy_error *err) {
    *out = (Candidates){0};
    DescriptorBuilder graph_builder = {owner};
    Descriptor graph = cvy_cudnn_describe(&graph_builder, rules->handle, problem), configs[MAX_CONFIGS];
    CVY_TRY(cvy_cudnn_check(graph_builder.status, "describing a convolution", err));
    int64_t count = list_configs(owner, graph, search, configs);
    int wanted = search == SEARCH_COMPILED ? 1 : MAX_CANDIDATES;
    for (int64_t i = 0; i < count && out->count < wanted; i++) {
        DescriptorBuilder builder = {owner};
        if (!is_allowed(&builder, rules, problem, search, configs[i]))
            continue;
        Descriptor plan = create(&builder, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        set(&builder, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &rules->handle);
        attach(&builder, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configs[i]);
        finalize(&builder, plan);
        int64_t workspace_bytes = 0;
        get(&builder, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace_bytes);
        if (builder.status || workspace_bytes > problem->workspace_bytes)
            continue;
        out->plans[out->count++] = plan;
        out->workspace_bytes = cvy_max(out->workspace_bytes, workspace_bytes);
    }
    return CONVOY_OK;
}

cudnnStatus_t cvy_cudnn_execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                void *const tensors[ENGINE_TENSOR_COUNT], void *workspace) {
    void *present[ENGINE_TENSOR_COUNT];
    int64_t ids[ENGINE_TENSOR_COUNT], count = 0;
    for (int i = 0; i < ENGINE_TENSOR_COUNT; i++) {
        present[count] = tensors[i];
        ids[count] = i + 1;
        count += tensors[i] != NULL;
    }
    Descriptor pack = NULL;
    DescriptorBuilder builder = {
        .status = cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack)};
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, present);
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids);
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finalize(&builder, pack);
    if (!builder.status)
        builder.status = cudnnBackendExecute(handle, plan, pack);
    if (pack)
        cudnnBackendDestroyDescriptor(pack);
    return builder.status;
}
