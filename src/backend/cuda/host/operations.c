#include "backend/cuda/host/operations.h"

enum { MOST_OPERATIONS = 12, VIRTUAL = -1 };

typedef struct {
    DescriptorBuilder *builder;
    TensorSpec map; /* the convolution's result */
    Descriptor operations[MOST_OPERATIONS];
    int64_t operation_count, virtual_count;
} OperationList;

static const cudnnDataType_t computed_type = CUDNN_DATA_FLOAT;

static cudnnDataType_t type_of(int64_t dtype) {
    return dtype == DTYPE_BF16  ? CUDNN_DATA_BFLOAT16
           : dtype == DTYPE_F16 ? CUDNN_DATA_HALF
                                : CUDNN_DATA_FLOAT;
}

/* Dimensions are always given as NCHW; the strides make the tensor NHWC. cuDNN takes the groups from the
 * channels of the image and the filter. A VIRTUAL tensor is never stored. */
static Descriptor describe_tensor(OperationList *list, int which, TensorSpec spec, cudnnDataType_t type) {
    const int64_t shape[4] = {spec.n, spec.c, spec.h, spec.w}, alignment_bytes = 16;
    const int64_t strides[4] = {shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]};
    const bool is_virtual = which == VIRTUAL;
    const int64_t id = is_virtual ? ENGINE_TENSOR_COUNT + ++list->virtual_count : which + 1;
    DescriptorBuilder *builder = list->builder;
    Descriptor tensor = create(builder, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(builder, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(builder, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, shape);
    set(builder, tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides);
    set(builder, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    set(builder, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment_bytes);
    set(builder, tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    return finalize(builder, tensor);
}

static Descriptor map_of(OperationList *list, int which) {
    return describe_tensor(list, which, list->map,
                           which == VIRTUAL ? computed_type : type_of(list->map.dtype));
}

static Descriptor row_of(OperationList *list, int which) {
    return describe_tensor(list, which, (TensorSpec){.n = 1, .h = 1, .w = 1, .c = list->map.c},
                           CUDNN_DATA_FLOAT);
}

static void append(OperationList *list, Descriptor operation) {
    list->operations[list->operation_count++] = finalize(list->builder, operation);
}

static Descriptor describe_window(DescriptorBuilder *builder, const ConvProblem *problem) {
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

static void convolve(OperationList *list, const ConvProblem *problem, const Descriptor *tensors) {
    DescriptorBuilder *builder = list->builder;
    const Direction *direction = &directions[problem->op];
    const float alpha = 1.0f, beta = problem->accumulates ? 1.0f : 0.0f;
    Descriptor window = describe_window(builder, problem), operation = create(builder, direction->type);
    for (int i = 0; i < CONV_TENSOR_COUNT; i++)
        attach(builder, operation, direction->tensors[i], tensors[i]);
    attach(builder, operation, direction->window, window);
    set(builder, operation, direction->alpha, CUDNN_TYPE_FLOAT, 1, &alpha);
    set(builder, operation, direction->beta, CUDNN_TYPE_FLOAT, 1, &beta);
    append(list, operation);
}

/* For ReLU's gradient, `value` is the gradient and `other` the gate. A NULL `result` is made virtual. */
static Descriptor combine(OperationList *list, cudnnPointwiseMode_t mode, Descriptor value, Descriptor other,
                          Descriptor result) {
    DescriptorBuilder *builder = list->builder;
    const bool gates = mode == CUDNN_POINTWISE_RELU_BWD;
    result = result ? result : map_of(list, VIRTUAL);
    Descriptor formula = create(builder, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(builder, formula, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    set(builder, formula, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &computed_type);
    Descriptor operation = create(builder, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    attach(builder, operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finalize(builder, formula));
    attach(builder, operation,
           gates ? CUDNN_ATTR_OPERATION_POINTWISE_DYDESC : CUDNN_ATTR_OPERATION_POINTWISE_XDESC, value);
    attach(builder, operation,
           gates ? CUDNN_ATTR_OPERATION_POINTWISE_XDESC : CUDNN_ATTR_OPERATION_POINTWISE_BDESC, other);
    attach(builder, operation,
           gates ? CUDNN_ATTR_OPERATION_POINTWISE_DXDESC : CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
    append(list, operation);
    return result;
}

static void add_up(OperationList *list, Descriptor values, int sum) {
    DescriptorBuilder *builder = list->builder;
    const cudnnReduceTensorOp_t adding = CUDNN_REDUCE_TENSOR_ADD;
    Descriptor formula = create(builder, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set(builder, formula, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &adding);
    set(builder, formula, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &computed_type);
    Descriptor operation = create(builder, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    attach(builder, operation, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finalize(builder, formula));
    attach(builder, operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, values);
    attach(builder, operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, row_of(list, sum));
    append(list, operation);
}

static void take_moments(OperationList *list, Descriptor values) {
    DescriptorBuilder *builder = list->builder;
    const cudnnGenStatsMode_t mode = CUDNN_GENSTATS_SUM_SQSUM;
    Descriptor operation = create(builder, CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR);
    set(builder, operation, CUDNN_ATTR_OPERATION_GENSTATS_MODE, CUDNN_TYPE_GENSTATS_MODE, 1, &mode);
    set(builder, operation, CUDNN_ATTR_OPERATION_GENSTATS_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &computed_type);
    attach(builder, operation, CUDNN_ATTR_OPERATION_GENSTATS_XDESC, values);
    attach(builder, operation, CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC, row_of(list, FUSED_FIRST_SUM));
    attach(builder, operation, CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC, row_of(list, FUSED_SECOND_SUM));
    append(list, operation);
}

/* cuDNN's booleans are packed as BITS are. */
static Descriptor gate(OperationList *list, const ConvProblem *problem, Descriptor values,
                       Descriptor bn_input, Descriptor result) {
    if (problem->epilogue & HAS(GATE_BITS))
        return combine(list, CUDNN_POINTWISE_MUL, values,
                       describe_tensor(list, FUSED_GATE, list->map, CUDNN_DATA_BOOLEAN), result);
    Descriptor input = problem->gate_is_bn_input ? bn_input : map_of(list, FUSED_GATE);
    if (problem->epilogue & HAS(GATE_COEF)) {
        input = combine(list, CUDNN_POINTWISE_MUL, input, row_of(list, FUSED_GATE_SCALE), NULL);
        input = combine(list, CUDNN_POINTWISE_ADD, input, row_of(list, FUSED_GATE_SHIFT), NULL);
    }
    return combine(list, CUDNN_POINTWISE_RELU_BWD, values, input, result);
}

/* The result is what the last stage gives that it is to see. */
static void finish_gradient(OperationList *list, const ConvProblem *problem, Descriptor *tensors) {
    const bool adds = problem->epilogue & HAS(ADDEND),
               gates = problem->epilogue & (HAS(GATE) | HAS(GATE_BITS)),
               stores_gated = gates && !(problem->epilogue & FEATURE_STORES_UNGATED);
    Descriptor result = tensors[CONV_IMAGE], bn_input = map_of(list, FUSED_BN_INPUT);
    Descriptor values = tensors[CONV_IMAGE] = adds || stores_gated ? map_of(list, VIRTUAL) : result;
    convolve(list, problem, tensors);
    if (adds)
        values = combine(list, CUDNN_POINTWISE_ADD, values, map_of(list, FUSED_ADDEND),
                         stores_gated ? NULL : result);
    if (gates)
        values = gate(list, problem, values, bn_input, stores_gated ? result : NULL);
    add_up(list, values, FUSED_FIRST_SUM);
    Descriptor centred = combine(list, CUDNN_POINTWISE_SUB, bn_input, row_of(list, FUSED_MEAN), NULL);
    add_up(list, combine(list, CUDNN_POINTWISE_MUL, values, centred, NULL), FUSED_SECOND_SUM);
}

Descriptor cvy_cudnn_describe(DescriptorBuilder *builder, cudnnHandle_t handle, const ConvProblem *problem) {
    OperationList list = {builder,
                          cvy_cuda_conv_tensor(problem, problem->op == OP_CONV ? CONV_FEATURES : CONV_IMAGE)};
    Descriptor tensors[CONV_TENSOR_COUNT];
    for (ConvTensor i = 0; i < CONV_TENSOR_COUNT; i++)
        tensors[i] = describe_tensor(&list, i, cvy_cuda_conv_tensor(problem, i), type_of(problem->dtype));
    if (problem->epilogue & HAS(GRAD_SUMS))
        finish_gradient(&list, problem, tensors);
    else
        convolve(&list, problem, tensors);
    if (problem->epilogue & HAS(MOMENTS))
        take_moments(&list, tensors[CONV_FEATURES]);

    Descriptor graph = create(builder, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(builder, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, list.operation_count,
        list.operations);
    set(builder, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
    return finalize(builder, graph);
}

static void *row_in(const View *table, int row) {
    return table->data ? (float *)table->data + row * table->stride : NULL;
}

void cvy_cudnn_locate(const ConvProblem *problem, const View operands[ROLE_COUNT],
                      void *tensors[ENGINE_TENSOR_COUNT]) {
    for (ConvTensor i = 0; i < CONV_TENSOR_COUNT; i++)
        tensors[i] = operands[cvy_cuda_conv_role(problem->op, i)].data;
    tensors[FUSED_ADDEND] = operands[ROLE_ADDEND].data;
    tensors[FUSED_GATE] = problem->gate_is_bn_input
                              ? NULL
                              : operands[problem->epilogue & HAS(GATE) ? ROLE_GATE : ROLE_GATE_BITS].data;
    tensors[FUSED_GATE_SCALE] = row_in(&operands[ROLE_GATE_COEF], 0);
    tensors[FUSED_GATE_SHIFT] = row_in(&operands[ROLE_GATE_COEF], 1);
    tensors[FUSED_BN_INPUT] = operands[ROLE_BN_INPUT].data;
    tensors[FUSED_MEAN] = row_in(&operands[ROLE_BN_MOMENTS], 0);
    tensors[FUSED_FIRST_SUM] = row_in(&operands[ROLE_SUMMARY], 0);
    tensors[FUSED_SECOND_SUM] = row_in(&operands[ROLE_SUMMARY], 1);
}
