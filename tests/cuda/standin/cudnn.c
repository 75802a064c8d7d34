/* Sits between the module and the real cuDNN, through the linker's --wrap. Real cuDNN checks every descriptor
 * and makes every plan, from a description of the device in place of the handle. Only execution is ours,
 * and the engines of fused graphs. */
#include <cudnn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "cuda/standin/described.h"

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(cudnnGetVersion);
WRAPPED(cudnnCreate);
WRAPPED(cudnnDestroy);
WRAPPED(cudnnSetStream);
WRAPPED(cudnnBackendCreateDescriptor);
WRAPPED(cudnnBackendDestroyDescriptor);
WRAPPED(cudnnBackendSetAttribute);
WRAPPED(cudnnBackendGetAttribute);
WRAPPED(cudnnBackendFinalize);
WRAPPED(cudnnBackendExecute);

struct cudnnContext {
    int gpu;
    cudaStream_t stream;
    cudnnBackendDescriptor_t device;
};

static void keep(Described *described, cudnnBackendAttributeName_t name, const void *values, int64_t count,
                 size_t value_bytes) {
    REQUIRE(described->attribute_count < CVY_COUNT_OF(described->attributes) &&
                (size_t)count * value_bytes <= sizeof described->attributes->values,
            "too much to keep");
    described->attributes[described->attribute_count].name = name;
    described->attributes[described->attribute_count].count = count;
    memcpy(described->attributes[described->attribute_count++].values, values, (size_t)count * value_bytes);
}

static bool is_fused(const Described *graph) {
    return graph && count_of(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS) > 1;
}

static bool is_made_up(const Described *plan) {
    return is_fused(((const Described *)pointer(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG))->graph);
}

/* The values follow NVIDIA's data sheets for the A100, H100 and B200; they were not read from cards. */
static cudnnBackendDescriptor_t describe_device(int capability) {
    bool is_ampere = capability < 90;
    char text[1024];
    int length = snprintf(
        text, sizeof text,
        "{\"deviceName\":\"stand-in\",\"deviceVer\":%d,\"multiProcessorCount\":%d,\"l2CacheSize\":%d,"
        "\"smClockRateKHz\":%d,\"memClockRateKHz\":%d,\"maxSharedMemoryPerBlockOptin\":%d,\"driverVer\":%d,"
        "\"totalGlobalMem\":85000000000,\"maxSharedMemoryPerBlock\":49152,\"reservedSharedMemoryPerBlock\":"
        "1024,"
        "\"warpSize\":32,\"regsPerBlock\":65536,\"maxRegistersPerSM\":65536,\"maxCtasPerSM\":32,"
        "\"maxThreadsPerSM\":2048,\"maxThreadsPerBlock\":1024,\"maxBlockSize\":[1024,1024,64],"
        "\"maxGridSize\":[2147483647,65535,65535],\"supportCoopLaunch\":1,\"cudaDeviceId\":0,\"pciDeviceId\":"
        "0,"
        "\"isTccDriver\":0}",
        capability * 10,
        is_ampere          ? 108
        : capability < 100 ? 132
                           : 148,
        (is_ampere ? 40 : 50) << 20, is_ampere ? 1410000 : 1980000, is_ampere ? 1593000 : 2619000,
        is_ampere ? 166912 : 232448, CUDART_VERSION);
    cudnnBackendDescriptor_t device;
    REQUIRE(!__real_cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device) &&
                !__real_cudnnBackendSetAttribute(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                 CUDNN_TYPE_CHAR, length, text) &&
                !__real_cudnnBackendFinalize(device),
            "cuDNN refuses the device's description");
    return device;
}

size_t __wrap_cudnnGetVersion(void) {
    int version = convoy_standin.settings.cudnn_version;
    return version ? (size_t)version : __real_cudnnGetVersion();
}

cudnnStatus_t __wrap_cudnnCreate(cudnnHandle_t *out) {
    standin_enter();
    *out = standin_create(sizeof **out);
    (*out)->gpu = standin_current_gpu();
    (*out)->device = describe_device(convoy_standin.settings.capability);
    return standin_leave(), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnDestroy(cudnnHandle_t handle) {
    standin_enter();
    REQUIRE(handle->gpu == standin_current_gpu(), "a cuDNN handle is destroyed on another GPU");
    __real_cudnnBackendDestroyDescriptor(handle->device);
    standin_destroy(handle);
    return standin_leave(), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                                  cudnnBackendDescriptor_t *out) {
    standin_enter();
    Described *described = *out = standin_create(sizeof *described);
    described->type = type;
    return standin_leave(), __real_cudnnBackendCreateDescriptor(type, &described->real);
}

cudnnStatus_t __wrap_cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    cudnnStatus_t status = __real_cudnnBackendDestroyDescriptor(((Described *)descriptor)->real);
    standin_enter();
    standin_destroy(descriptor);
    return standin_leave(), status;
}

cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count,
                                              const void *values) {
    Described *described = descriptor;
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                   type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    keep(described, name, values, count, is_wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4);
    if (type == CUDNN_TYPE_HANDLE ||
        (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG && is_made_up(described)))
        return CUDNN_STATUS_SUCCESS;
    cudnnBackendDescriptor_t reals[STANDIN_MOST_STEPS + 1];
    for (int64_t i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++)
        reals[i] = ((Described *const *)values)[i]->real;
    return __real_cudnnBackendSetAttribute(described->real, name, type, count,
                                           type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? reals : values);
}

/* Notes whether real cuDNN has an engine, and offers the made-up one. */
static void list_fused_engines(const Described *heuristic, Described **configs, int64_t *count) {
    if (configs) {
        cudnnBackendDescriptor_t reals[1] = {configs[0]->real};
        *count = 0;
        __real_cudnnBackendGetAttribute(heuristic->real, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, count, reals);
        standin_enter();
        convoy_standin.fused_graphs++;
        convoy_standin.fused_graphs_with_engines += *count > 0;
        standin_leave();
        configs[0]->graph = pointer(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    }
    *count = 1;
}

/* Gives whether the question is about a made-up engine, which is compiled and needs no workspace. */
static bool answer_for_fused(Described *described, cudnnBackendAttributeName_t name, int64_t *count,
                             void *values) {
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS &&
        is_fused(pointer(described, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH))) {
        list_fused_engines(described, values, count);
        return true;
    }
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && is_made_up(described)) {
        *count = 1;
        *(int64_t *)values = 0;
        return true;
    }
    if (!is_fused(described->graph))
        return false;
    *count = name == CUDNN_ATTR_ENGINECFG_ENGINE || name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE;
    if (name == CUDNN_ATTR_ENGINECFG_ENGINE)
        (*(Described **)values)->graph = described->graph;
    if (name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE)
        *(cudnnBackendBehaviorNote_t *)values = CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    return true;
}

cudnnStatus_t __wrap_cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t capacity,
                                              int64_t *count, void *values) {
    Described *described = descriptor, **parts = values;
    if (answer_for_fused(described, name, count, values))
        return CUDNN_STATUS_SUCCESS;
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR || capacity == 0)
        return __real_cudnnBackendGetAttribute(described->real, name, type, capacity, count, values);
    cudnnBackendDescriptor_t *reals = standin_new((size_t)capacity * sizeof *reals);
    for (int64_t i = 0; i < capacity; i++) {
        reals[i] = parts[i]->real;
        if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS)
            parts[i]->graph = pointer(described, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    }
    cudnnStatus_t status =
        __real_cudnnBackendGetAttribute(described->real, name, type, capacity, count, reals);
    for (int64_t i = 0; i < capacity; i++)
        REQUIRE(reals[i] == parts[i]->real, "cuDNN replaced a descriptor");
    free(reals);
    return status;
}

static void name_device(Described *described, cudnnBackendAttributeName_t name,
                        const struct cudnnContext *handle) {
    REQUIRE(handle->gpu == standin_current_gpu(), "a cuDNN handle is used on another GPU");
    REQUIRE(!__real_cudnnBackendSetAttribute(described->real, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                             &handle->device),
            "cuDNN refuses the device");
}

cudnnStatus_t __wrap_cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    Described *described = descriptor;
    if (described->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
        const Described *graph = pointer(described, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        name_device(described, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                    pointer(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
    } else if (described->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        if (is_made_up(described))
            return CUDNN_STATUS_SUCCESS;
        name_device(described, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP,
                    pointer(described, CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
        standin_enter();
        convoy_standin.plans_made++;
        standin_leave();
    }
    return __real_cudnnBackendFinalize(described->real);
}

static bool uses_tensor_cores(const Described *config) {
    cudnnBackendDescriptor_t engine;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = 0;
    REQUIRE(!__real_cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) &&
                !__real_cudnnBackendGetAttribute(config->real, CUDNN_ATTR_ENGINECFG_ENGINE,
                                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) &&
                !__real_cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                 CUDNN_TYPE_NUMERICAL_NOTE, CVY_COUNT_OF(notes), &count,
                                                 notes),
            "cuDNN does not give an engine's notes");
    __real_cudnnBackendDestroyDescriptor(engine);
    while (count > 0 && notes[count - 1] != CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
        count--;
    return count > 0;
}

cudnnStatus_t __wrap_cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t descriptor,
                                         cudnnBackendDescriptor_t pack) {
    Described *plan = descriptor, *config = pointer(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    Standin *standin = &convoy_standin;
    if (!plan->plan_number)
        plan->plan_number = ++config->graph->plan_count;
    if (is_made_up(plan) ? standin->settings.fused_engines == FUSED_ARE_REFUSED
                         : plan->plan_number <= standin->settings.refusing_engines)
        return CUDNN_STATUS_EXECUTION_FAILED;
    standin_enter();
    StandinConvolution call = standin_bind_graph(config->graph, pack, handle->gpu);
    int64_t count;
    __wrap_cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                                    &count, &call.workspace_bytes);
    call.workspace = pointer(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    standin_require_on_gpu(handle->gpu, call.workspace, (size_t)call.workspace_bytes);
    REQUIRE((uintptr_t)call.workspace % 256 == 0, "the workspace is not aligned");
    standin_submit(handle->stream, WORK_ON_GPU, standin_convolve, &call, sizeof call);
    if (is_made_up(plan)) {
        standin->fused_launches++;
        standin->has_crashed = standin->settings.fused_engines == FUSED_CRASH;
        standin_spend(handle->stream, standin->settings.fused_engines == FUSED_ARE_SLOW ? 100 : 0);
        return standin_leave(), CUDNN_STATUS_SUCCESS;
    }

    standin->last_plan_duration = 1 + abs(plan->plan_number - 3);
    if (!standin->shortest_plan_duration || standin->last_plan_duration < standin->shortest_plan_duration)
        standin->shortest_plan_duration = standin->last_plan_duration;
    standin->last_plan_used_tensor_cores = uses_tensor_cores(config);
    standin_spend(handle->stream, standin->last_plan_duration);
    return standin_leave(), CUDNN_STATUS_SUCCESS;
}
