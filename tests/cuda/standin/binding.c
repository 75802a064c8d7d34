/* Reads a graph of cuDNN's operations back from its descriptors. */
#include "cuda/standin/described.h"

static StandinTensor bind_tensor(const Described *described, const Described *pack, int gpu) {
    cudnnDataType_t type = *(const cudnnDataType_t *)attribute(described, CUDNN_ATTR_TENSOR_DATA_TYPE);
    StandinTensor tensor = {.dtype = type == CUDNN_DATA_BFLOAT16  ? DTYPE_BF16
                                     : type == CUDNN_DATA_HALF    ? DTYPE_F16
                                     : type == CUDNN_DATA_BOOLEAN ? DTYPE_U8
                                                                  : DTYPE_F32,
                            .id = *(const int64_t *)attribute(described, CUDNN_ATTR_TENSOR_UNIQUE_ID)};
    REQUIRE(tensor.id < STANDIN_MOST_IDS, "too many tensors");
    memcpy(tensor.dimensions, attribute(described, CUDNN_ATTR_TENSOR_DIMENSIONS), sizeof tensor.dimensions);
    memcpy(tensor.strides, attribute(described, CUDNN_ATTR_TENSOR_STRIDES), sizeof tensor.strides);
    if (*(const bool *)attribute(described, CUDNN_ATTR_TENSOR_IS_VIRTUAL))
        return tensor;
    const int64_t *ids = attribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS),
                  *addresses = attribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (int i = 0; i < count_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS); i++)
        if (ids[i] == tensor.id)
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
    for (int i = 0; result && i < STANDIN_TENSORS; i++) {
        const char *other = call->tensors[i].data;
        REQUIRE(i == call->computed || other + standin_tensor_bytes(&call->tensors[i]) <= result ||
                    result + standin_tensor_bytes(&call->tensors[call->computed]) <= other,
                "a convolution overwrites its input");
    }
}

static int bind_step(const Described *operation, const Described *pack, int gpu, StandinStep *steps) {
#define TENSOR(name) bind_tensor(pointer(operation, CUDNN_ATTR_OPERATION_##name), pack, gpu)
    if (operation->type == CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR) {
        steps[0] = (StandinStep){STEP_SUM, TENSOR(GENSTATS_XDESC), .result = TENSOR(GENSTATS_SUMDESC)};
        steps[1] = (StandinStep){STEP_SUM_OF_SQUARES, steps[0].value, .result = TENSOR(GENSTATS_SQSUMDESC)};
        return 2;
    }
    if (operation->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        const Described *formula = pointer(operation, CUDNN_ATTR_OPERATION_REDUCTION_DESC);
        REQUIRE(*(const int *)attribute(formula, CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD,
                "only sums are stood in for");
        *steps = (StandinStep){STEP_SUM, TENSOR(REDUCTION_XDESC), .result = TENSOR(REDUCTION_YDESC)};
        return 1;
    }
    const int mode = *(const int *)attribute(pointer(operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR),
                                             CUDNN_ATTR_POINTWISE_MODE);
    if (mode == CUDNN_POINTWISE_RELU_BWD) {
        *steps = (StandinStep){STEP_GATE, TENSOR(POINTWISE_DYDESC), TENSOR(POINTWISE_XDESC),
                               TENSOR(POINTWISE_DXDESC)};
        return 1;
    }
    REQUIRE(mode == CUDNN_POINTWISE_ADD || mode == CUDNN_POINTWISE_SUB || mode == CUDNN_POINTWISE_MUL,
            "this pointwise operation is not stood in for");
    *steps = (StandinStep){mode == CUDNN_POINTWISE_ADD   ? STEP_ADD
                           : mode == CUDNN_POINTWISE_SUB ? STEP_SUBTRACT
                                                         : STEP_MULTIPLY,
                           TENSOR(POINTWISE_XDESC), TENSOR(POINTWISE_BDESC), TENSOR(POINTWISE_YDESC)};
    return 1;
}

static void count_once(const StandinTensor *tensor, uint64_t *seen) {
    if (tensor->data && !(*seen >> tensor->id & 1))
        convoy_standin.accessed_bytes += standin_tensor_bytes(tensor);
    *seen |= (uint64_t)(tensor->data != NULL) << tensor->id;
}

StandinConvolution standin_bind_graph(const Described *graph, const Described *pack, int gpu) {
    const Described *operations[STANDIN_MOST_STEPS + 1];
    memcpy(operations, attribute(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS), sizeof operations);
    StandinConvolution call = bind_operation(operations[0], pack, gpu);
    require_apart(&call);
    for (int i = 1; i < count_of(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS); i++)
        call.step_count += bind_step(operations[i], pack, gpu, call.steps + call.step_count);
    uint64_t seen = 0;
    for (int i = 0; i < STANDIN_TENSORS; i++)
        count_once(&call.tensors[i], &seen);
    for (const StandinStep *step = call.steps; step < call.steps + call.step_count; step++) {
        count_once(&step->value, &seen);
        count_once(&step->other, &seen);
        count_once(&step->result, &seen);
    }
    REQUIRE(__builtin_popcountll(seen) == count_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS),
            "the variant pack has a tensor that the graph lacks");
    convoy_standin.accessed_bytes += call.beta != 0 ? standin_tensor_bytes(&call.tensors[call.computed]) : 0;
    return call;
}
