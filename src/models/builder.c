/* A model's life: from empty, node by node, to finished. */
#include "models/builder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/layers.h"
#include "ops/op_table.h"

/* Far above real use, and small enough that no size or FLOP count of a valid model overflows. */
enum { MAX_IMAGE_SIZE = 16384, MAX_CHANNELS = 1 << 22, MAX_NODES = 1 << 17 };
#define MAX_TENSOR_ELEMENTS 0x1p34

/* An op's parameters are its WEIGHT and then its BETA. */
static const struct {
    const char *suffix;
    VariableKind kind;
} op_variables[OP_COUNT][4] = {
    [OP_CONV] = {{".weight", VARIABLE_CONV_WEIGHT}},
    [OP_BIAS] = {{".bias", VARIABLE_BIAS}},
    [OP_LAYER_SCALE] = {{"", VARIABLE_LAYER_SCALE}},
    [OP_LAYER_NORM] = {{".weight", VARIABLE_BN_SCALE}, {".bias", VARIABLE_BN_SHIFT}},
    [OP_BATCH_NORM] = {{".weight", VARIABLE_BN_SCALE},
                       {".bias", VARIABLE_BN_SHIFT},
                       {".running_mean", VARIABLE_RUNNING_MEAN},
                       {".running_var", VARIABLE_RUNNING_VARIANCE}},
};

/* Whether building may go on from the feature map x. */
static bool usable(convoy_model *model, convoy_tensor x) {
    if (model->mistake.status != CONVOY_OK)
        return false;
    if (model->scores)
        return CVY_MISTAKE(model, "model %s is finished and cannot grow", model->name);
    if (x < model->input || x >= model->graph.tensors.count ||
        !cvy_graph_tensor(&model->graph, x)->is_batched)
        return CVY_MISTAKE(model, "%d is not a feature map of model %s; pass a building call's result", x,
                           model->name);
    if (model->graph.nodes.count >= MAX_NODES)
        return CVY_MISTAKE(model, "model %s has more than %d operations; make it smaller", model->name,
                           MAX_NODES);
    if (model->layers.count == 0)
        convoy_model_begin_layer(model, "layer1");
    return model->mistake.status == CONVOY_OK;
}

static TensorId emit(convoy_model *model, Node node, Tensor result) {
    if (result.c > MAX_CHANNELS ||
        (double)result.h * (double)result.w * (double)result.c > MAX_TENSOR_ELEMENTS)
        return CVY_MISTAKE(model,
                           "a feature map of %s has over 2^34 values or 2^22 channels; make it narrower, or "
                           "use a smaller `image-size`",
                           model->name);
    node.layer = (int32_t)cvy_max(model->layers.count - 1, 0);
    node.operands[ROLE_RESULT] = cvy_graph_add_tensor(&model->graph, result);
    cvy_graph_add_node(&model->graph, node);
    return node.operands[ROLE_RESULT];
}

/* Returns the tensor that stands for a parameter. */
static TensorId add_variable(convoy_model *model, const Node *node, NewVariables given, int index) {
    const Window *window = &node->attributes.window;
    int64_t channels = convoy_model_channels(model, node->operands[ROLE_X]);
    Variable variable = {.kind = op_variables[node->op][index].kind, .rank = 1, .shape = {channels, 1, 1, 1}};
    if (node->op == OP_CONV)
        variable = (Variable){
            .kind = given.is_linear ? VARIABLE_LINEAR_WEIGHT : variable.kind,
            .rank = given.is_linear ? 2 : 4,
            .shape = {given.channels, channels / cvy_max(window->groups, 1), window->height, window->width}};
    if (node->op == OP_LAYER_SCALE)
        variable.rank = 3, variable.initial_value = given.initial_value;
    const int64_t *shape = variable.shape;
    if (snprintf(variable.name, sizeof variable.name, "%s%s", given.name,
                 op_variables[node->op][index].suffix) >= NAME_CAPACITY)
        return CVY_MISTAKE(model, "the tensor name %s... is longer than %d bytes; shorten it", variable.name,
                           NAME_CAPACITY - 1);
    if (shape[0] < 1 || shape[0] > MAX_CHANNELS)
        return CVY_MISTAKE(model, "%s would have %lld outputs; use 1 to %d", given.name, (long long)shape[0],
                           MAX_CHANNELS);
    if (fabs((double)shape[0] * (double)shape[1] * (double)shape[2] * (double)shape[3]) > MAX_TENSOR_ELEMENTS)
        return CVY_MISTAKE(model, "%s has over 2^34 values; make the model narrower", variable.name);
    variable.count = shape[0] * shape[1] * (shape[2] * shape[3]);
    variable.layer = (int)model->layers.count - 1;
    model->graph.out_of_memory |= !CVY_PUSH(model->variables, variable);
    if (!cvy_variable_is_parameter(&variable))
        return 0;
    Tensor tensor = node->op != OP_CONV ? cvy_tensor_table(1, shape[0])
                                        : (Tensor){DTYPE_F32, shape[0], shape[2], shape[3], shape[1]};
    tensor.region = REGION_WEIGHTS;
    tensor.variable = (int32_t)model->variables.count - 1;
    return cvy_graph_add_tensor(&model->graph, tensor);
}

convoy_tensor cvy_model_apply(convoy_model *model, Node node, NewVariables variables) {
    const OpDef *def = cvy_op_def(node.op);
    Features maps = (def->required | HAS(X)) & ~(HAS(WEIGHT) | HAS(BETA) | HAS(RESULT));
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (!(maps & ROLE_BIT(role)))
            node.operands[role] = 0;
        else if (!usable(model, node.operands[role]))
            return 0;
    }
    if (!def->infer)
        return CVY_MISTAKE(model, "%s is not an operation that a model can hold", def->name);
    for (int i = 0; i < 4 && op_variables[node.op][i].suffix; i++) {
        TensorId parameter = add_variable(model, &node, variables, i);
        if (model->mistake.status != CONVOY_OK)
            return 0;
        if (parameter)
            node.operands[i == 0 ? ROLE_WEIGHT : ROLE_BETA] = parameter;
    }
    Tensor shape = cvy_tensor_like(cvy_graph_tensor(&model->graph, node.operands[ROLE_X]));
    if (def->infer(&model->graph, &node, &shape, &model->mistake) != CONVOY_OK)
        return CVY_MISTAKE(model, "model %s, at %s: %s", model->name,
                           variables.name ? variables.name
                                          : cvy_model_layer_name(model, (int)model->layers.count - 1),
                           model->mistake.message);
    return emit(model, node, shape);
}

convoy_status convoy_model_create(const char *name, int image_size, convoy_model **out, convoy_error *err) {
    *out = NULL;
    if (image_size < 1 || image_size > MAX_IMAGE_SIZE)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`image-size=%d` is out of range; use 1 to %d", image_size,
                        MAX_IMAGE_SIZE);
    convoy_model *model = calloc(1, sizeof *model);
    if (!model)
        return CVY_OUT_OF_MEMORY(err);
    snprintf(model->name, sizeof model->name, "%s", name);
    model->image_size = image_size;
    Tensor image = {DTYPE_F32, 1, image_size, image_size, 3, .is_batched = true, .region = REGION_IMAGES};
    Node normalize = {OP_NORMALIZE_IMAGE,
                      .operands = {[ROLE_X] = cvy_graph_add_tensor(&model->graph, image)}};
    model->input = emit(model, normalize, cvy_tensor_like(&image));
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
    return x > 0 && x < model->graph.tensors.count ? cvy_graph_tensor(&model->graph, x)->c : 0;
}

int convoy_model_height(const convoy_model *model, convoy_tensor x) {
    return convoy_model_channels(model, x) ? (int)cvy_graph_tensor(&model->graph, x)->h : 0;
}

int convoy_model_width(const convoy_model *model, convoy_tensor x) {
    return convoy_model_channels(model, x) ? (int)cvy_graph_tensor(&model->graph, x)->w : 0;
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

/* The head is the last filter and its bias. What follows them has no parameters, and keeps their channels. */
static bool mark_head(convoy_model *model, convoy_tensor scores) {
    const Graph *graph = &model->graph;
    const Node *node = &graph->nodes.items[graph->nodes.count - 1];
    const Tensor *last = cvy_graph_tensor(graph, scores);
    if (node->operands[ROLE_RESULT] != scores || last->h * last->w != 1)
        return false;
    for (; node > graph->nodes.items && node->op != OP_CONV; node--)
        if (node->op != OP_BIAS && node->operands[ROLE_WEIGHT])
            return false;
    if (node->op != OP_CONV || convoy_model_channels(model, node->operands[ROLE_RESULT]) != last->c)
        return false;
    for (int64_t i = cvy_graph_tensor(graph, node->operands[ROLE_WEIGHT])->variable;
         i < model->variables.count; i++)
        model->variables.items[i].is_head = true;
    return true;
}

convoy_status convoy_model_finish(convoy_model *model, convoy_tensor scores, convoy_error *err) {
    if (model->graph.out_of_memory)
        return CVY_OUT_OF_MEMORY(err);
    if (!usable(model, scores))
        return CVY_FAIL(err, model->mistake.status, "%s", model->mistake.message);
    if (!mark_head(model, scores))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "model %s must end with the linear layer that gives its scores, or with such a "
                        "convolution and a pool",
                        model->name);
    CVY_TRY(check_names_differ(model, err));
    model->layers.count = model->graph.nodes.items[model->graph.nodes.count - 1].layer + 1;
    model->scores = scores;
    cvy_model_find_layers(model);
    return model->graph.out_of_memory ? CVY_OUT_OF_MEMORY(err) : CONVOY_OK;
}

int64_t convoy_model_flops(const convoy_model *model) {
    int64_t flops = 0;
    for (const Node *node = model->graph.nodes.items;
         node < model->graph.nodes.items + model->graph.nodes.count; node++) {
        NodeSpec spec = cvy_node_spec(&model->graph, node);
        flops += node->op == OP_CONV ? cvy_spec_flops(&spec) : 0;
    }
    return flops;
}
