/* A model's nodes as ONNX's. Every feature map is [N, C, H, W]. */
#include <stdlib.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "models/onnx/onnx.h"
#include "models/onnx/writer.h"
#include "ops/ops.h"

typedef struct {
    OnnxWriter writer;
    const convoy_model *model;
    VariableReader *read;
    const void *context;
    OnnxName *names; /* by tensor */
    const Node *node;
} Exporter;

#define OP(op, settings, ...)                                                                                \
    cvy_onnx_write_node(&exporter->writer, op, (OnnxName[]){__VA_ARGS__, {""}}, settings, NULL)
#define WITH(...) ((OnnxSetting[]){__VA_ARGS__, {NULL}})
#define INTEGERS(...)                                                                                        \
    cvy_onnx_write_integers(&exporter->writer, (int64_t[]){__VA_ARGS__},                                     \
                            (int)(sizeof(int64_t[]){__VA_ARGS__} / sizeof(int64_t)))

static const Tensor *tensor_at(const Exporter *exporter, Role role) {
    return cvy_graph_tensor(&exporter->model->graph, exporter->node->operands[role]);
}

static OnnxName scalar(Exporter *exporter, float value) {
    return cvy_onnx_write_floats(&exporter->writer, NULL, NULL, 0, &value);
}

static const Variable *variable_at(const Exporter *exporter, int index) {
    return cvy_model_variable(exporter->model, tensor_at(exporter, ROLE_WEIGHT)->variable + index);
}

/* The node's index-th variable, as an initializer. */
static OnnxName variable(Exporter *exporter, int index) {
    OnnxWriter *writer = &exporter->writer;
    const Variable *described = variable_at(exporter, index);
    float *values = malloc((size_t)described->count * sizeof *values);
    if (writer->status == CONVOY_OK)
        writer->status =
            values ? exporter->read(exporter->context, tensor_at(exporter, ROLE_WEIGHT)->variable + index,
                                    values, writer->err)
                   : CVY_OUT_OF_MEMORY(writer->err);
    OnnxName name = cvy_onnx_write_floats(writer, described->name, described->shape, described->rank, values);
    free(values);
    return name;
}

static OnnxName channels_last(Exporter *exporter, OnnxName x) {
    return OP("Transpose", WITH(ONNX_INTS("perm", 0, 2, 3, 1)), x);
}

static OnnxName channels_first(Exporter *exporter, OnnxName x) {
    return OP("Transpose", WITH(ONNX_INTS("perm", 0, 3, 1, 2)), x);
}

static OnnxName convolve(Exporter *exporter, OnnxName x) {
    Window w = exporter->node->attributes.window;
    OnnxName weight = variable(exporter, 0);
    if (variable_at(exporter, 0)->rank == 2) {
        x = channels_last(exporter, x);
        return channels_first(exporter, OP("MatMul", NULL, x, OP("Transpose", NULL, weight)));
    }
    if (cvy_min(cvy_min(w.pad_top, w.pad_left), cvy_min(w.pad_bottom, w.pad_right)) < 0) {
        x = OP("Pad", NULL, x, INTEGERS(0, 0, w.pad_top, w.pad_left, 0, 0, w.pad_bottom, w.pad_right));
        w.pad_top = w.pad_left = w.pad_bottom = w.pad_right = 0;
    }
    return OP("Conv",
              WITH(ONNX_INTS("kernel_shape", w.height, w.width), ONNX_INTS("strides", w.stride_y, w.stride_x),
                   ONNX_INTS("pads", w.pad_top, w.pad_left, w.pad_bottom, w.pad_right),
                   ONNX_INTS("dilations", w.dilation_y, w.dilation_x), ONNX_INT("group", w.groups)),
              x, weight);
}

/* [inputs, outputs]: the share of each input in each of an adaptive pool's outputs. */
static OnnxName averaging_matrix(Exporter *exporter, int64_t inputs, int64_t outputs) {
    float *shares = calloc((size_t)(inputs * outputs), sizeof *shares);
    if (!shares)
        exporter->writer.status = CVY_OUT_OF_MEMORY(exporter->writer.err);
    for (int64_t output = 0; shares && output < outputs; output++) {
        int64_t begin = output * inputs / outputs, end = cvy_ceil_div((output + 1) * inputs, outputs);
        for (int64_t input = begin; input < end; input++)
            shares[input * outputs + output] = 1 / (float)(end - begin);
    }
    OnnxName name = cvy_onnx_write_floats(&exporter->writer, NULL, (int64_t[]){inputs, outputs}, 2, shares);
    free(shares);
    return name;
}

static OnnxName pool(Exporter *exporter, OnnxName x) {
    Window w = exporter->node->attributes.window;
    const Tensor *in = tensor_at(exporter, ROLE_X), *out = tensor_at(exporter, ROLE_RESULT);
    if (w.pooling == POOLING_ADAPTIVE && out->h * out->w == 1)
        return OP("GlobalAveragePool", NULL, x);
    if (w.pooling == POOLING_ADAPTIVE && (in->h % out->h || in->w % out->w)) {
        x = OP("MatMul", NULL, x, averaging_matrix(exporter, in->w, out->w));
        return OP("MatMul", NULL, OP("Transpose", NULL, averaging_matrix(exporter, in->h, out->h)), x);
    }
    if (w.pooling == POOLING_ADAPTIVE) {
        w.height = w.stride_y = (int32_t)(in->h / out->h);
        w.width = w.stride_x = (int32_t)(in->w / out->w);
    }
    /* Runtimes disagree on a last window that begins in the padding, so this is set only where it adds one.
     */
    bool overhangs = (out->h - 1) * w.stride_y + w.height > in->h + w.pad_top + w.pad_bottom ||
                     (out->w - 1) * w.stride_x + w.width > in->w + w.pad_left + w.pad_right;
    bool is_average = exporter->node->op == OP_AVG_POOL;
    return OP(is_average ? "AveragePool" : "MaxPool",
              WITH(ONNX_INTS("kernel_shape", w.height, w.width), ONNX_INTS("strides", w.stride_y, w.stride_x),
                   ONNX_INTS("pads", w.pad_top, w.pad_left, w.pad_bottom, w.pad_right),
                   ONNX_INT("ceil_mode", overhangs),
                   ONNX_INT(is_average ? "count_include_pad" : NULL, w.pooling == POOLING_COUNTS_PADDING)),
              x);
}

static OnnxName activate(Exporter *exporter, OnnxName x) {
    switch ((Activation)exporter->node->stages.activation) {
    case ACTIVATION_RELU:
        return OP("Relu", NULL, x);
    case ACTIVATION_SILU:
        return OP("Mul", NULL, x, OP("Sigmoid", NULL, x));
    case ACTIVATION_RELU6: {
        OnnxName low = scalar(exporter, 0);
        return OP("Clip", NULL, x, low, scalar(exporter, 6));
    }
    case ACTIVATION_SIGMOID:
        return OP("Sigmoid", NULL, x);
    case ACTIVATION_GELU: {
        OnnxName y = OP("Erf", NULL, OP("Div", NULL, x, scalar(exporter, 1.41421356f)));
        y = OP("Mul", NULL, x, OP("Add", NULL, y, scalar(exporter, 1)));
        return OP("Mul", NULL, y, scalar(exporter, 0.5f));
    }
    case ACTIVATION_HARD_SIGMOID:
        return OP("HardSigmoid", WITH(ONNX_NUMBER("alpha", 1.0f / 6)), x);
    case ACTIVATION_HARD_SWISH:
        return OP("HardSwish", NULL, x);
    case ACTIVATION_NONE:
    case ACTIVATION_COUNT:
        break;
    }
    return x;
}

static OnnxName normalize(Exporter *exporter, OnnxName x) {
    float epsilon = exporter->node->attributes.norm.epsilon;
    double momentum = exporter->model->norm_momentum > 0 ? exporter->model->norm_momentum : 0.1;
    OnnxName parts[4];
    for (int i = 0; i < (exporter->node->op == OP_BATCH_NORM ? 4 : 2); i++) {
        parts[i] = variable(exporter, i);
        if (variable_at(exporter, i)->rank != 1)
            parts[i] = OP("Reshape", NULL, parts[i], INTEGERS(-1));
    }
    if (exporter->node->op == OP_BATCH_NORM)
        return OP("BatchNormalization",
                  WITH(ONNX_NUMBER("epsilon", epsilon), ONNX_NUMBER("momentum", (float)(1 - momentum))), x,
                  parts[0], parts[1], parts[2], parts[3]);
    x = OP("LayerNormalization", WITH(ONNX_NUMBER("epsilon", epsilon)), channels_last(exporter, x), parts[0],
           parts[1]);
    return channels_first(exporter, x);
}

static OnnxName translate(Exporter *exporter) {
    const Node *node = exporter->node;
    const Tensor *in = tensor_at(exporter, ROLE_X);
    OnnxName x = exporter->names[node->operands[ROLE_X]];
    switch (node->op) {
    case OP_NORMALIZE_IMAGE:
        return (OnnxName){"images"};
    case OP_CONV:
        return convolve(exporter, x);
    case OP_MAX_POOL:
    case OP_AVG_POOL:
        return pool(exporter, x);
    case OP_ACTIVATE:
        return activate(exporter, x);
    case OP_BATCH_NORM:
    case OP_LAYER_NORM:
        return normalize(exporter, x);
    case OP_BIAS:
    case OP_LAYER_SCALE: {
        OnnxName values = variable(exporter, 0);
        return OP(node->op == OP_BIAS ? "Add" : "Mul", NULL, x,
                  OP("Reshape", NULL, values, INTEGERS(-1, 1, 1)));
    }
    case OP_ADD:
        return OP("Add", NULL, x, exporter->names[node->operands[ROLE_ADDEND]]);
    case OP_SCALE:
        return OP("Mul", NULL, x, exporter->names[node->operands[ROLE_SCALE]]);
    case OP_CONCAT:
        return OP("Concat", WITH(ONNX_INT("axis", 1)), x, exporter->names[node->operands[ROLE_TAIL]]);
    case OP_SLICE: {
        int64_t first = node->attributes.slice.first_channel;
        OnnxName begin = INTEGERS(first), end = INTEGERS(first + node->attributes.slice.channels);
        return OP("Slice", NULL, x, begin, end, INTEGERS(1));
    }
    case OP_FLATTEN:
        return OP("Reshape", NULL, x, INTEGERS(0, in->c * in->h * in->w, 1, 1));
    case OP_SHUFFLE:
        x = OP("Reshape", NULL, x, INTEGERS(0, node->attributes.transpose.rows, -1, in->h, in->w));
        x = OP("Transpose", WITH(ONNX_INTS("perm", 0, 2, 1, 3, 4)), x);
        return OP("Reshape", NULL, x, INTEGERS(0, in->c, in->h, in->w));
    case OP_DROPOUT:
        return x;
    default:
        exporter->writer.status = CVY_FAIL(exporter->writer.err, CONVOY_ERROR_INTERNAL,
                                           "a %s cannot be written as ONNX", cvy_op_name(node->op));
        return x;
    }
}

convoy_status cvy_onnx_export(const char *path, const convoy_model *model, VariableReader *read,
                              const void *context, const MetadataEntry *metadata, int64_t metadata_count,
                              convoy_error *err) {
    Exporter exporter = {
        .model = model, read, context, calloc((size_t)model->graph.tensors.count, sizeof(OnnxName))};
    if (!exporter.names)
        return CVY_OUT_OF_MEMORY(err);
    OnnxWriter *writer = &exporter.writer;
    cvy_onnx_writer_open(writer, path, 4 * convoy_model_parameters(model), err);
    for (int64_t i = 0; i < model->graph.nodes.count && writer->status == CONVOY_OK; i++) {
        exporter.node = &model->graph.nodes.items[i];
        exporter.names[exporter.node->operands[ROLE_RESULT]] = translate(&exporter);
    }
    cvy_onnx_write_node(writer, "Flatten", (OnnxName[]){exporter.names[model->scores], {""}}, NULL, "logits");
    cvy_onnx_write_port(writer, "images", true, (int64_t[]){3, model->image_size, model->image_size}, 3);
    cvy_onnx_write_port(writer, "logits", false, (int64_t[]){convoy_model_classes(model)}, 1);
    free(exporter.names);
    return cvy_onnx_writer_close(writer, metadata, metadata_count);
}
