/* Sits between the module and the real cuDNN, through the linker's --wrap. Real cuDNN checks every descriptor
 * and makes every plan, from a description of the device in place of the handle. Only execution is ours. */
#include <cudnn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "cuda/standin/convolution.h"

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

typedef struct Described {
    cudnnBackendDescriptor_t real;
    cudnnBackendDescriptorType_t type;
    struct Described *graph; /* of an engine configuration */
    int plan_count;          /* of a graph: those that have been executed */
    int plan_number;         /* of a plan, among those, from 1 */
    int attribute_count;
    struct {
        cudnnBackendAttributeName_t name;
        int64_t values[4];
    } attributes[8];
} Described;

static const void *attribute(const Described *described, cudnnBackendAttributeName_t name) {
    for (int i = 0; i < described->attribute_count; i++)
        if (described->attributes[i].name == name)
            return described->attributes[i].values;
    standin_fail("cuDNN attribute %d is not set", name);
}

static void *pointer(const Described *described, cudnnBackendAttributeName_t name) {
    void *value;
    memcpy(&value, attribute(described, name), sizeof value);
    return value;
}

static void keep(Described *described, cudnnBackendAttributeName_t name, const void *values,
                 size_t size_bytes) {
    REQUIRE(described->attribute_count < CVY_COUNT_OF(described->attributes) && size_bytes <= 32,
            "too much to keep");
    described->attributes[described->attribute_count].name = name;
    memcpy(described->attributes[described->attribute_count++].values, values, size_bytes);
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
    keep(described, name, values, (size_t)count * (is_wide ? 8 : 4));
    if (type == CUDNN_TYPE_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
        values = &((Described *)pointer(described, name))->real;
    return __real_cudnnBackendSetAttribute(described->real, name, type, count, values);
}

cudnnStatus_t __wrap_cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t capacity,
                                              int64_t *count, void *values) {
    Described *described = descriptor, **parts = values;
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
        name_device(described, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP,
                    pointer(described, CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
        standin_enter();
        convoy_standin.plans_made++;
        standin_leave();
    }
    return __real_cudnnBackendFinalize(described->real);
}

static StandinTensor bind_tensor(const Described *described, const Described *pack, int gpu) {
    cudnnDataType_t type = *(const cudnnDataType_t *)attribute(described, CUDNN_ATTR_TENSOR_DATA_TYPE);
    StandinTensor tensor = {.dtype = type == CUDNN_DATA_BFLOAT16 ? DTYPE_BF16
                                     : type == CUDNN_DATA_HALF   ? DTYPE_F16
                                                                 : DTYPE_F32};
    memcpy(tensor.dimensions, attribute(described, CUDNN_ATTR_TENSOR_DIMENSIONS), sizeof tensor.dimensions);
    memcpy(tensor.strides, attribute(described, CUDNN_ATTR_TENSOR_STRIDES), sizeof tensor.strides);
    const int64_t *ids = attribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS),
                  *addresses = attribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (int i = 0; i < STANDIN_TENSORS; i++)
        if (ids[i] == *(const int64_t *)attribute(described, CUDNN_ATTR_TENSOR_UNIQUE_ID))
            memcpy(&tensor.data, &addresses[i], sizeof tensor.data);
    standin_require_on_gpu(gpu, tensor.data, (size_t)standin_tensor_bytes(&tensor));
    REQUIRE(
        (intptr_t)tensor.data % *(const int64_t *)attribute(described, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
        "a tensor is less aligned than cuDNN was told");
    return tensor;
}

#define NAMES(direction, x, w, y)                                                                            \
    {                                                                                                        \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##x,                                                  \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##w,                                              \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##y,                                              \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_CONV_DESC,                                        \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_ALPHA,                                            \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_BETA                                              \
    }

static StandinConvolution bind_operation(const Described *operation, const Described *pack, int gpu) {
    enum { WINDOW = STANDIN_TENSORS, ALPHA, BETA, NAME_COUNT };
    static const cudnnBackendAttributeName_t by_computed[][NAME_COUNT] = {
        NAMES(BWD_DATA, DX, W, DY), NAMES(BWD_FILTER, X, DW, DY), NAMES(FORWARD, X, W, Y)};
    StandinConvolution call = {
        .computed = operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ? STANDIN_Y
                    : operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                        ? STANDIN_X
                        : STANDIN_W};
    const cudnnBackendAttributeName_t *names = by_computed[call.computed];
    for (int i = 0; i < STANDIN_TENSORS; i++)
        call.tensors[i] = bind_tensor(pointer(operation, names[i]), pack, gpu);
    const Described *window = pointer(operation, names[WINDOW]);
    REQUIRE(*(const cudnnConvolutionMode_t *)attribute(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                CUDNN_CROSS_CORRELATION,
            "only cross-correlation is stood in for");
    memcpy(call.dilation, attribute(window, CUDNN_ATTR_CONVOLUTION_DILATIONS), sizeof call.dilation);
    memcpy(call.padding, attribute(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), sizeof call.padding);
    memcpy(call.stride, attribute(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), sizeof call.stride);
    memcpy(&call.alpha, attribute(operation, names[ALPHA]), sizeof call.alpha);
    memcpy(&call.beta, attribute(operation, names[BETA]), sizeof call.beta);
    return call;
}

static void require_apart(const StandinConvolution *call) {
    const char *result = call->tensors[call->computed].data;
    for (int i = 0; i < STANDIN_TENSORS; i++) {
        const char *other = call->tensors[i].data;
        REQUIRE(i == call->computed || other + standin_tensor_bytes(&call->tensors[i]) <= result ||
                    result + standin_tensor_bytes(&call->tensors[call->computed]) <= other,
                "a convolution overwrites its input");
    }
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
    if (plan->plan_number <= standin->settings.refusing_engines)
        return CUDNN_STATUS_EXECUTION_FAILED;
    standin_enter();
    StandinConvolution call =
        bind_operation(pointer(config->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS), pack, handle->gpu);
    require_apart(&call);
    int64_t count;
    __real_cudnnBackendGetAttribute(plan->real, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                                    &count, &call.workspace_bytes);
    call.workspace = pointer(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    standin_require_on_gpu(handle->gpu, call.workspace, (size_t)call.workspace_bytes);
    REQUIRE((uintptr_t)call.workspace % 256 == 0, "the workspace is not aligned");
    for (int i = 0; i < STANDIN_TENSORS; i++)
        standin->accessed_bytes +=
            standin_tensor_bytes(&call.tensors[i]) * (i == call.computed && call.beta != 0 ? 2 : 1);
    standin_submit(handle->stream, WORK_ON_GPU, standin_convolve, &call, sizeof call);

    standin->last_plan_duration = 1 + abs(plan->plan_number - 3);
    if (!standin->shortest_plan_duration || standin->last_plan_duration < standin->shortest_plan_duration)
        standin->shortest_plan_duration = standin->last_plan_duration;
    standin->last_plan_used_tensor_cores = uses_tensor_cores(config);
    standin_spend(handle->stream, standin->last_plan_duration);
    return standin_leave(), CUDNN_STATUS_SUCCESS;
}
