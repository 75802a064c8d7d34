/* The public model builder: checks shapes, names variables and emits primitive ops. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "ops/op_table.h"

/* Far above real use, and small enough that no size or FLOP count of a valid model overflows. */
enum { MAX_IMAGE_SIZE = 16384, MAX_CHANNELS = 1 << 22, MAX_WINDOW = 15, MAX_NODES = 1 << 17 };
#define MAX_TENSOR_ELEMENTS (INT64_C(1) << 34)
#define BN_EPSILON 1e-5f

#define MISTAKE(model, ...) (cvy_error_set(&(model)->mistake, CONVOY_ERROR_USAGE, __VA_ARGS__), 0)

static Tensor shape_of(const convoy_model *model, TensorId id) {
    return cvy_tensor_like(cvy_graph_tensor(&model->graph, id));
}

/* Whether building may go on from the feature map x. */
static bool usable(convoy_model *model, convoy_tensor x) {
    if (model->mistake.status != CONVOY_OK)
        return false;
    if (model->scores)
        return MISTAKE(model, "model %s is finished and cannot grow", model->name);
    if (x < model->input || x >= model->graph.tensors.count || !shape_of(model, x).is_batched)
        return MISTAKE(model, "%d is not a feature map of model %s; pass a building call's result", x,
                       model->name);
    if (model->graph.nodes.count >= MAX_NODES)
        return MISTAKE(model, "model %s has more than %d operations; make it smaller", model->name,
                       MAX_NODES);
    if (model->layers.count == 0)
        convoy_model_begin_layer(model, "layer1");
    return model->mistake.status == CONVOY_OK;
}

static TensorId emit(convoy_model *model, Node node, Role role, Tensor result) {
    if (result.h * result.w * result.c > MAX_TENSOR_ELEMENTS)
        return MISTAKE(model, "a feature map of %s has over 2^34 values; use a smaller --image-size",
                       model->name);
    node.layer = (int32_t)cvy_max(model->layers.count - 1, 0);
    node.operands[role] = cvy_graph_add_tensor(&model->graph, result);
    cvy_graph_add_node(&model->graph, node);
    return node.operands[role];
}

/* Returns the tensor that stands for a parameter. */
static TensorId add_variable(convoy_model *model, const char *prefix, const char *suffix, Variable variable) {
    for (int axis = variable.rank; axis < 4; axis++)
        variable.shape[axis] = 1;
    const int64_t *shape = variable.shape;
    variable.count = shape[0] * shape[1] * shape[2] * shape[3];
    variable.layer = (int)model->layers.count - 1;
    if (snprintf(variable.name, sizeof variable.name, "%s.%s", prefix, suffix) >= NAME_CAPACITY)
        return MISTAKE(model, "the tensor name %s.%s is longer than %d bytes; shorten it", prefix, suffix,
                       NAME_CAPACITY - 1);
    if (variable.count > MAX_TENSOR_ELEMENTS)
        return MISTAKE(model, "%s has over 2^34 values; make the model narrower", variable.name);
    model->graph.out_of_memory |= !CVY_PUSH(model->variables, variable);
    if (!cvy_variable_is_parameter(&variable))
        return 0;
    Tensor tensor = variable.rank == 1 ? cvy_tensor_table(1, shape[0])
                                       : (Tensor){DTYPE_F32, shape[0], shape[2], shape[3], shape[1]};
    tensor.region = REGION_WEIGHTS;
    tensor.variable = (int32_t)model->variables.count - 1;
    return cvy_graph_add_tensor(&model->graph, tensor);
}

convoy_window convoy_window_centered(int height, int width, int stride) {
    return (convoy_window){height, width, stride, height / 2, width / 2, height / 2, width / 2};
}

convoy_status convoy_model_create(const char *name, int image_size, convoy_model **out, convoy_error *err) {
    *out = NULL;
    if (image_size < 1 || image_size > MAX_IMAGE_SIZE)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--image-size %d is out of range; use 1 to %d", image_size,
                        MAX_IMAGE_SIZE);
    convoy_model *model = calloc(1, sizeof *model);
    if (!model)
        return CVY_OUT_OF_MEMORY(err);
    snprintf(model->name, sizeof model->name, "%s", name);
    model->image_size = image_size;
    Tensor image = {DTYPE_F32, 1, image_size, image_size, 3, .is_batched = true, .region = REGION_IMAGES};
    Node normalize = {OP_NORMALIZE_IMAGE,
                      .operands = {[ROLE_X] = cvy_graph_add_tensor(&model->graph, image)}};
    model->input = emit(model, normalize, ROLE_RESULT, cvy_tensor_like(&image));
    if (model->graph.out_of_memory) {
        convoy_model_destroy(model);
        return CVY_OUT_OF_MEMORY(err);
    }
    *out = model;
    return CONVOY_OK;
}

void convoy_model_begin_layer(convoy_model *model, const char *name) {
    LayerName layer;
    if (model->scores)
        return;
    snprintf(layer.text, sizeof layer.text, "%s", name);
    const Node *last = &model->graph.nodes.items[model->graph.nodes.count - 1];
    if (model->layers.count > 0 && last->layer < model->layers.count - 1)
        model->layers.count--; /* an empty layer gives way */
    model->graph.out_of_memory |= !CVY_PUSH(model->layers, layer);
}

convoy_tensor convoy_model_input(const convoy_model *model) {
    return model->input;
}

int64_t convoy_model_channels(const convoy_model *model, convoy_tensor x) {
    return x > 0 && x < model->graph.tensors.count ? shape_of(model, x).c : 0;
}

/* Sets the node's window and shrinks `shape` by it. */
static bool slide(convoy_model *model, convoy_window window, Node *node, Tensor *shape) {
    int64_t least_pad =
        cvy_min(cvy_min(window.pad_top, window.pad_bottom), cvy_min(window.pad_left, window.pad_right));
    /* A pooling window that held nothing but padding would have no value. */
    int reach = node->op == OP_CONV ? MAX_WINDOW : 0;
    if (cvy_min(cvy_min(window.height, window.width), window.stride) < 1 ||
        cvy_max(cvy_max(window.height, window.width), window.stride) > MAX_WINDOW || least_pad < -reach ||
        cvy_max(window.pad_top, window.pad_bottom) >= window.height + reach ||
        cvy_max(window.pad_left, window.pad_right) >= window.width + reach)
        return MISTAKE(model,
                       "a window of %dx%d with stride %d is invalid; sizes and strides run from 1 to %d, and "
                       "padding stays below the size",
                       window.height, window.width, window.stride, MAX_WINDOW);
    int64_t rows = shape->h + window.pad_top + window.pad_bottom - window.height;
    int64_t columns = shape->w + window.pad_left + window.pad_right - window.width;
    if (rows < 0 || columns < 0)
        return MISTAKE(model,
                       "a %dx%d window does not fit a %dx%d feature map of %s; use a larger --image-size",
                       window.height, window.width, (int)shape->h, (int)shape->w, model->name);
    node->attributes.window =
        cvy_window(window.height, window.width, window.stride, window.pad_top, window.pad_left);
    shape->h = rows / window.stride + 1;
    shape->w = columns / window.stride + 1;
    return true;
}

static convoy_tensor convolve(convoy_model *model, const char *name, convoy_tensor x, int64_t channels,
                              convoy_window window, VariableKind kind) {
    if (!usable(model, x))
        return 0;
    if (channels < 1 || channels > MAX_CHANNELS)
        return MISTAKE(model, "%s would have %lld outputs; use 1 to %d", name, (long long)channels,
                       MAX_CHANNELS);
    Node node = {OP_CONV, .operands = {[ROLE_X] = x}};
    Tensor shape = shape_of(model, x);
    if (!slide(model, window, &node, &shape))
        return 0;
    Variable weight = {.kind = kind,
                       .rank = kind == VARIABLE_CONV_WEIGHT ? 4 : 2,
                       .shape = {channels, shape.c, window.height, window.width}};
    node.operands[ROLE_WEIGHT] = add_variable(model, name, "weight", weight);
    shape.c = channels;
    return emit(model, node, ROLE_RESULT, shape);
}

convoy_tensor convoy_model_conv(convoy_model *model, const char *name, convoy_tensor x, int64_t channels,
                                convoy_window window) {
    return convolve(model, name, x, channels, window, VARIABLE_CONV_WEIGHT);
}

convoy_tensor convoy_model_linear(convoy_model *model, const char *name, convoy_tensor x, int64_t features) {
    if (usable(model, x) && shape_of(model, x).h * shape_of(model, x).w != 1)
        return MISTAKE(model, "the linear layer %s needs a 1x1 feature map; pool first", name);
    convoy_tensor product =
        convolve(model, name, x, features, convoy_window_centered(1, 1, 1), VARIABLE_LINEAR_WEIGHT);
    if (!usable(model, product))
        return 0;
    TensorId bias =
        add_variable(model, name, "bias", (Variable){.kind = VARIABLE_BIAS, .rank = 1, .shape = {features}});
    return emit(model, (Node){OP_BIAS, .operands = {[ROLE_X] = product, [ROLE_WEIGHT] = bias}}, ROLE_RESULT,
                shape_of(model, product));
}

convoy_tensor convoy_model_batch_norm(convoy_model *model, const char *name, convoy_tensor x) {
    static const char *const suffixes[] = {"weight", "bias", "running_mean", "running_var"};
    if (!usable(model, x))
        return 0;
    Tensor shape = shape_of(model, x), table = cvy_tensor_table(2, shape.c);
    TensorId variables[4];
    for (int i = 0; i < 4; i++)
        variables[i] = add_variable(model, name, suffixes[i],
                                    (Variable){.kind = VARIABLE_BN_SCALE + i, .rank = 1, .shape = {shape.c}});
    TensorId moments = emit(model, (Node){OP_MOMENTS, .operands = {[ROLE_X] = x}}, ROLE_MOMENTS, table);
    Node finalize = {
        OP_BN_FINALIZE,
        .operands = {[ROLE_X] = moments, [ROLE_WEIGHT] = variables[0], [ROLE_BETA] = variables[1]}};
    finalize.attributes.norm.epsilon = BN_EPSILON;
    TensorId coef = emit(model, finalize, ROLE_RESULT, table);
    return emit(model, (Node){OP_AFFINE, .operands = {[ROLE_X] = x, [ROLE_COEF] = coef}}, ROLE_RESULT, shape);
}

convoy_tensor convoy_model_relu(convoy_model *model, convoy_tensor x) {
    if (!usable(model, x))
        return 0;
    /* Branches of one layer share the ReLU of their input. */
    const NodeList *nodes = &model->graph.nodes;
    for (int64_t i = nodes->count - 1; i >= 0 && nodes->items[i].layer == model->layers.count - 1; i--)
        if (nodes->items[i].op == OP_ACTIVATE && nodes->items[i].operands[ROLE_X] == x)
            return nodes->items[i].operands[ROLE_RESULT];
    return emit(model, (Node){OP_ACTIVATE, {.activation = ACTIVATION_RELU}, .operands = {[ROLE_X] = x}},
                ROLE_RESULT, shape_of(model, x));
}

static convoy_tensor join(convoy_model *model, OpId op, convoy_tensor a, convoy_tensor b) {
    if (!usable(model, a) || !usable(model, b))
        return 0;
    Tensor left = shape_of(model, a), right = shape_of(model, b);
    if (left.h != right.h || left.w != right.w || (op == OP_ADD && left.c != right.c))
        return MISTAKE(model,
                       "model %s cannot %s feature maps of %dx%dx%d and %dx%dx%d; make their shapes agree",
                       model->name, cvy_op_name(op), (int)left.h, (int)left.w, (int)left.c, (int)right.h,
                       (int)right.w, (int)right.c);
    Node node = {op, .operands = {[ROLE_X] = a}};
    node.operands[op == OP_ADD ? ROLE_ADDEND : ROLE_TAIL] = b;
    left.c += op == OP_CONCAT ? right.c : 0;
    if (left.c > MAX_CHANNELS)
        return MISTAKE(model, "a concatenation in %s has over %d channels; make it narrower", model->name,
                       MAX_CHANNELS);
    return emit(model, node, ROLE_RESULT, left);
}

convoy_tensor convoy_model_add(convoy_model *model, convoy_tensor a, convoy_tensor b) {
    return join(model, OP_ADD, a, b);
}

/* The node that made a feature map. */
static const Node *maker_of(const convoy_model *model, convoy_tensor x) {
    const Node *node = &model->graph.nodes.items[model->graph.nodes.count - 1];
    while (node > model->graph.nodes.items && node->operands[ROLE_RESULT] != x)
        node--;
    return node;
}

static Variable *weight_of(convoy_model *model, const Node *node) {
    return &model->variables.items[cvy_graph_tensor(&model->graph, node->operands[ROLE_WEIGHT])->variable];
}

convoy_tensor convoy_model_residual(convoy_model *model, convoy_tensor branch, convoy_tensor shortcut) {
    if (usable(model, branch) && maker_of(model, branch)->op == OP_AFFINE)
        weight_of(model, maker_of(model, branch) - 1)->ends_residual_branch = true;
    return convoy_model_add(model, branch, shortcut);
}

convoy_tensor convoy_model_concat(convoy_model *model, const convoy_tensor *parts, int count) {
    convoy_tensor joined = count > 0 ? parts[0] : 0;
    for (int i = 1; i < count; i++)
        joined = join(model, OP_CONCAT, joined, parts[i]);
    return usable(model, joined) ? joined : 0;
}

static convoy_tensor pool(convoy_model *model, OpId op, convoy_tensor x, convoy_window window) {
    if (!usable(model, x))
        return 0;
    Node node = {op, .operands = {[ROLE_X] = x}};
    Tensor shape = shape_of(model, x);
    return slide(model, window, &node, &shape) ? emit(model, node, ROLE_RESULT, shape) : 0;
}

convoy_tensor convoy_model_max_pool(convoy_model *model, convoy_tensor x, convoy_window window) {
    return pool(model, OP_MAX_POOL, x, window);
}

convoy_tensor convoy_model_avg_pool(convoy_model *model, convoy_tensor x, convoy_window window) {
    return pool(model, OP_AVG_POOL, x, window);
}

convoy_tensor convoy_model_global_avg_pool(convoy_model *model, convoy_tensor x) {
    if (!usable(model, x))
        return 0;
    Node node = {OP_AVG_POOL, .operands = {[ROLE_X] = x}};
    Tensor shape = shape_of(model, x);
    node.attributes.window = cvy_window((int)shape.h, (int)shape.w, 1, 0, 0);
    shape.h = shape.w = 1;
    return emit(model, node, ROLE_RESULT, shape);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static convoy_status check_names_differ(const convoy_model *model, convoy_error *err) {
    size_t count = (size_t)model->variables.count;
    const char **names = calloc(count, sizeof *names);
    if (!names)
        return CVY_OUT_OF_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        names[i] = model->variables.items[i].name;
    qsort(names, count, sizeof *names, compare_names);
    convoy_status status = CONVOY_OK;
    for (size_t i = 1; i < count && status == CONVOY_OK; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            status = CVY_FAIL(err, CONVOY_ERROR_USAGE, "two tensors are named %s; give each its own name",
                              names[i]);
    free(names);
    return status;
}

convoy_status convoy_model_finish(convoy_model *model, convoy_tensor scores, convoy_error *err) {
    if (model->graph.out_of_memory)
        return CVY_OUT_OF_MEMORY(err);
    if (!usable(model, scores))
        return CVY_FAIL(err, model->mistake.status, "%s", model->mistake.message);
    const Node *bias = &model->graph.nodes.items[model->graph.nodes.count - 1];
    if (bias->op != OP_BIAS || bias->operands[ROLE_RESULT] != scores)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "model %s must end with the linear layer that gives its scores", model->name);
    CVY_TRY(check_names_differ(model, err));
    weight_of(model, bias)->is_head = weight_of(model, bias - 1)->is_head = true;
    model->layers.count = bias->layer + 1;
    model->scores = scores;
    return CONVOY_OK;
}
