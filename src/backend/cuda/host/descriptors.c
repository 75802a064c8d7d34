#include "backend/cuda/host/descriptors.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

typedef cudnnBackendDescriptor_t Descriptor;

/* After the first failure, the calls on a builder do nothing. */
typedef struct {
    Descriptors *owner;
    cudnnStatus_t status;
} Builder;

enum { MAX_CONFIGS = 128 };
static const int64_t tensor_ids[CONV_TENSOR_COUNT] = {'x', 'w', 'y'};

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

static Descriptor create(Builder *builder, cudnnBackendDescriptorType_t type) {
    Descriptor descriptor = NULL;
    if (!builder->status && !CVY_RESERVE(*builder->owner, builder->owner->count + 1))
        builder->status = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    if (!builder->status)
        builder->status = cudnnBackendCreateDescriptor(type, &descriptor);
    if (!builder->status)
        builder->owner->items[builder->owner->count++] = descriptor;
    return descriptor;
}

static void set(Builder *builder, Descriptor descriptor, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (!builder->status)
        builder->status = cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

static void attach(Builder *builder, Descriptor descriptor, cudnnBackendAttributeName_t name,
                   Descriptor part) {
    set(builder, descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
}

/* Returns how many values there are. */
static int64_t get(Builder *builder, Descriptor descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t capacity, void *values) {
    int64_t count = 0;
    if (!builder->status)
        builder->status = cudnnBackendGetAttribute(descriptor, name, type, capacity, &count, values);
    return builder->status ? 0 : count;
}

static Descriptor finalize(Builder *builder, Descriptor descriptor) {
    if (!builder->status)
        builder->status = cudnnBackendFinalize(descriptor);
    return descriptor;
}

/* Dimensions are always given as NCHW; the strides make the tensor NHWC. cuDNN takes the groups from the
 * channels of the image and the filter. */
static Descriptor describe_tensor(Builder *builder, const ConvProblem *problem, ConvTensor which) {
    const TensorSpec spec = cvy_cuda_conv_tensor(problem, which);
    const int64_t shape[4] = {spec.n, spec.c, spec.h, spec.w}, alignment_bytes = 16;
    const int64_t strides[4] = {shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]};
    cudnnDataType_t type = problem->dtype == DTYPE_BF16  ? CUDNN_DATA_BFLOAT16
                           : problem->dtype == DTYPE_F16 ? CUDNN_DATA_HALF
                                                         : CUDNN_DATA_FLOAT;
    Descriptor tensor = create(builder, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(builder, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(builder, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, shape);
    set(builder, tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides);
    set(builder, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &tensor_ids[which]);
    set(builder, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment_bytes);
    return finalize(builder, tensor);
}

static Descriptor describe_window(Builder *builder, const ConvProblem *problem) {
    const cudnnDataType_t type = CUDNN_DATA_FLOAT;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    const int64_t dimensions = 2;
    Descriptor window = create(builder, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(builder, window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(builder, window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
    set(builder, window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &dimensions);
    set(builder, window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, 2, problem->padding);
    set(builder, window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, 2, problem->padding);
    set(builder, window, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, 2, problem->dilation);
    set(builder, window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, 2, problem->stride);
    return finalize(builder, window);
}

typedef struct {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t tensors[CONV_TENSOR_COUNT], window, alpha, beta;
} Direction;

#define DIRECTION(type, prefix, image, filter, features)                                                     \
    {                                                                                                        \
        type, {prefix##image, prefix##filter, prefix##features}, prefix##CONV_DESC, prefix##ALPHA,           \
            prefix##BETA                                                                                     \
    }

static const Direction directions[] = {
    [OP_CONV] = DIRECTION(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
    [OP_CONV_DATA_GRAD] = DIRECTION(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
    [OP_CONV_WEIGHT_GRAD] = DIRECTION(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY),
};

static Descriptor describe_graph(Builder *builder, cudnnHandle_t handle, const ConvProblem *problem) {
    const Direction *direction = &directions[problem->op];
    const float alpha = 1.0f, beta = problem->accumulates ? 1.0f : 0.0f;
    Descriptor parts[CONV_TENSOR_COUNT], window = describe_window(builder, problem);
    for (int i = 0; i < CONV_TENSOR_COUNT; i++)
        parts[i] = describe_tensor(builder, problem, i);
    Descriptor operation = create(builder, direction->type);
    for (int i = 0; i < CONV_TENSOR_COUNT; i++)
        attach(builder, operation, direction->tensors[i], parts[i]);
    attach(builder, operation, direction->window, window);
    set(builder, operation, direction->alpha, CUDNN_TYPE_FLOAT, 1, &alpha);
    set(builder, operation, direction->beta, CUDNN_TYPE_FLOAT, 1, &beta);
    finalize(builder, operation);

    Descriptor graph = create(builder, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    attach(builder, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    set(builder, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
    return finalize(builder, graph);
}

/* A heuristic that fails has no engines to offer, which is no error. */
static int64_t list_configs(Descriptors *owner, Descriptor graph, EngineSearch search, Descriptor *configs) {
    Builder builder = {owner};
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
        /* Recomputation must repeat the forward pass exactly. */
        return rules->deterministic || problem->op == OP_CONV;
    default:
        return false;
    }
}

static bool is_allowed(Builder *builder, const EngineRules *rules, const ConvProblem *problem,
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
    Builder graph_builder = {owner};
    Descriptor graph = describe_graph(&graph_builder, rules->handle, problem), configs[MAX_CONFIGS];
    CVY_TRY(cvy_cudnn_check(graph_builder.status, "describing a convolution", err));
    int64_t count = list_configs(owner, graph, search, configs);
    int wanted = search == SEARCH_COMPILED ? 1 : MAX_CANDIDATES;
    for (int64_t i = 0; i < count && out->count < wanted; i++) {
        Builder builder = {owner};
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
                                void *const tensors[CONV_TENSOR_COUNT], void *workspace) {
    Descriptor pack = NULL;
    Builder builder = {.status = cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack)};
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, CONV_TENSOR_COUNT,
        tensors);
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, CONV_TENSOR_COUNT, tensor_ids);
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finalize(&builder, pack);
    if (!builder.status)
        builder.status = cudnnBackendExecute(handle, plan, pack);
    if (pack)
        cudnnBackendDestroyDescriptor(pack);
    return builder.status;
}
