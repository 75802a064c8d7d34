/* The public building calls, each of which describes a node. */
#include <string.h>

#include "base/sizes.h"
#include "models/builder.h"
#include "ops/op_table.h"

static convoy_tensor apply(convoy_model *model, Node node, convoy_tensor x, const char *name) {
    node.operands[ROLE_X] = x;
    return cvy_model_apply(model, node, (NewVariables){name});
}

convoy_window convoy_window_centered(int height, int width, int stride) {
    return (convoy_window){height, width, stride, height / 2, width / 2, height / 2, width / 2};
}

static Node slide(OpId op, convoy_tensor x, convoy_window given) {
    Node node = {op,
                 .attributes.window =
                     cvy_window(given.height, given.width, given.stride, given.pad_top, given.pad_left),
                 .operands = {[ROLE_X] = x}};
    node.attributes.window.pad_bottom = given.pad_bottom;
    node.attributes.window.pad_right = given.pad_right;
    return node;
}

convoy_tensor convoy_model_conv_with(convoy_model *model, const char *name, convoy_tensor x, int64_t channels,
                                     convoy_window window, convoy_conv_options options) {
    Node node = slide(OP_CONV, x, window);
    node.attributes.window.stride_x = options.stride_x ? options.stride_x : window.stride;
    node.attributes.window.dilation_y = options.dilation_y ? options.dilation_y : 1;
    node.attributes.window.dilation_x = options.dilation_x ? options.dilation_x : 1;
    node.attributes.window.groups = options.groups ? options.groups : 1;
    x = cvy_model_apply(model, node, (NewVariables){name, channels});
    return options.has_bias ? convoy_model_bias(model, name, x) : x;
}

convoy_tensor convoy_model_conv(convoy_model *model, const char *name, convoy_tensor x, int64_t channels,
                                convoy_window window) {
    return convoy_model_conv_with(model, name, x, channels, window, (convoy_conv_options){0});
}

convoy_tensor convoy_model_dense(convoy_model *model, const char *name, convoy_tensor x, int64_t features) {
    return cvy_model_apply(model, slide(OP_CONV, x, convoy_window_centered(1, 1, 1)),
                           (NewVariables){name, features, true});
}

convoy_tensor convoy_model_bias(convoy_model *model, const char *name, convoy_tensor x) {
    return apply(model, (Node){OP_BIAS}, x, name);
}

convoy_tensor convoy_model_linear(convoy_model *model, const char *name, convoy_tensor x, int64_t features) {
    x = convoy_model_dense(model, name, x, features);
    if (convoy_model_height(model, x) > 1 || convoy_model_width(model, x) > 1)
        return CVY_MISTAKE(model, "the linear layer %s needs a 1x1 feature map; pool first", name);
    return convoy_model_bias(model, name, x);
}

convoy_tensor convoy_model_batch_norm_with(convoy_model *model, const char *name, convoy_tensor x,
                                           double epsilon) {
    return apply(model, (Node){OP_BATCH_NORM, .attributes.norm.epsilon = (float)epsilon}, x, name);
}

convoy_tensor convoy_model_batch_norm(convoy_model *model, const char *name, convoy_tensor x) {
    return convoy_model_batch_norm_with(model, name, x, 1e-5);
}

void convoy_model_set_norm_momentum(convoy_model *model, double momentum) {
    if (momentum > 0 && momentum <= 1)
        model->norm_momentum = momentum;
    else if (model->mistake.status == CONVOY_OK)
        (void)CVY_MISTAKE(
            model, "a batch-norm momentum of %g is out of range; use more than 0, and at most 1", momentum);
}

convoy_tensor convoy_model_layer_norm(convoy_model *model, const char *name, convoy_tensor x,
                                      double epsilon) {
    return apply(model, (Node){OP_LAYER_NORM, .attributes.norm.epsilon = (float)epsilon}, x, name);
}

convoy_tensor convoy_model_layer_scale(convoy_model *model, const char *name, convoy_tensor x,
                                       double initial) {
    return cvy_model_apply(model, (Node){OP_LAYER_SCALE, .operands = {[ROLE_X] = x}},
                           (NewVariables){name, .initial_value = (float)initial});
}

convoy_tensor convoy_model_scale(convoy_model *model, convoy_tensor x, convoy_tensor factors) {
    return apply(model, (Node){OP_SCALE, .operands = {[ROLE_SCALE] = factors}}, x, NULL);
}

convoy_tensor convoy_model_activation(convoy_model *model, convoy_tensor x, const char *kind) {
    uint8_t activation = ACTIVATION_RELU;
    while (activation < ACTIVATION_COUNT && strcmp(kind, cvy_activations[activation].name) != 0)
        activation++;
    if (activation == ACTIVATION_COUNT && model->mistake.status == CONVOY_OK)
        return CVY_MISTAKE(model, "there is no activation '%s'; convoy/model.h lists them", kind);
    /* Branches of one layer share the activation of their input. */
    const NodeList *nodes = &model->graph.nodes;
    for (int64_t i = nodes->count - 1; i > 0 && nodes->items[i].layer == model->layers.count - 1; i--)
        if (nodes->items[i].stages.activation == activation && nodes->items[i].operands[ROLE_X] == x)
            return nodes->items[i].operands[ROLE_RESULT];
    return apply(model, (Node){OP_ACTIVATE, {.activation = activation}}, x, NULL);
}

convoy_tensor convoy_model_relu(convoy_model *model, convoy_tensor x) {
    return convoy_model_activation(model, x, "relu");
}

convoy_tensor convoy_model_add(convoy_model *model, convoy_tensor a, convoy_tensor b) {
    return apply(model, (Node){OP_ADD, .operands = {[ROLE_ADDEND] = b}}, a, NULL);
}

convoy_tensor convoy_model_residual(convoy_model *model, convoy_tensor branch, convoy_tensor shortcut) {
    const Node *maker = &model->graph.nodes.items[model->graph.nodes.count - 1];
    while (maker > model->graph.nodes.items && maker->operands[ROLE_RESULT] != branch)
        maker--;
    if (maker->op == OP_BATCH_NORM && !model->scores)
        model->variables.items[cvy_graph_tensor(&model->graph, maker->operands[ROLE_WEIGHT])->variable]
            .ends_residual_branch = true;
    return convoy_model_add(model, branch, shortcut);
}

convoy_tensor convoy_model_concat(convoy_model *model, const convoy_tensor *parts, int count) {
    convoy_tensor joined = count > 0 ? parts[0] : 0;
    for (int i = 1; i < count; i++)
        joined = apply(model, (Node){OP_CONCAT, .operands = {[ROLE_TAIL] = parts[i]}}, joined, NULL);
    return joined;
}

static int32_t narrow(int64_t value) {
    return (int32_t)cvy_max(cvy_min(value, INT32_MAX), INT32_MIN);
}

convoy_tensor convoy_model_slice(convoy_model *model, convoy_tensor x, int64_t first, int64_t count) {
    return apply(model, (Node){OP_SLICE, .attributes.slice = {narrow(first), narrow(count)}}, x, NULL);
}

convoy_tensor convoy_model_shuffle(convoy_model *model, convoy_tensor x, int groups) {
    return apply(model, (Node){OP_SHUFFLE, .attributes.transpose = {groups}}, x, NULL);
}

convoy_tensor convoy_model_flatten(convoy_model *model, convoy_tensor x) {
    return apply(model, (Node){OP_FLATTEN}, x, NULL);
}

convoy_tensor convoy_model_pool(convoy_model *model, convoy_tensor x, convoy_window window,
                                convoy_pool_options options) {
    Node node = slide(options.is_average ? OP_AVG_POOL : OP_MAX_POOL, x, window);
    bool is_padded = window.pad_top || window.pad_left || window.pad_bottom || window.pad_right;
    node.attributes.window.stride_x = options.stride_x ? options.stride_x : window.stride;
    node.attributes.window.rounds_up = options.rounds_up;
    node.attributes.window.pooling =
        options.counts_padding && is_padded ? POOLING_COUNTS_PADDING : POOLING_PLAIN;
    return apply(model, node, x, NULL);
}

convoy_tensor convoy_model_max_pool(convoy_model *model, convoy_tensor x, convoy_window window) {
    return convoy_model_pool(model, x, window, (convoy_pool_options){0});
}

convoy_tensor convoy_model_avg_pool(convoy_model *model, convoy_tensor x, convoy_window window) {
    return convoy_model_pool(model, x, window, (convoy_pool_options){.is_average = true});
}

convoy_tensor convoy_model_adaptive_avg_pool(convoy_model *model, convoy_tensor x, int height, int width) {
    Node node = slide(OP_AVG_POOL, x, (convoy_window){height, width, 1});
    node.attributes.window.pooling = POOLING_ADAPTIVE;
    return apply(model, node, x, NULL);
}

convoy_tensor convoy_model_global_avg_pool(convoy_model *model, convoy_tensor x) {
    return convoy_model_adaptive_avg_pool(model, x, 1, 1);
}

convoy_tensor convoy_model_dropout(convoy_model *model, convoy_tensor x, double probability) {
    return apply(model, (Node){OP_DROPOUT, .attributes.dropout = {(float)probability}}, x, NULL);
}

convoy_tensor convoy_model_drop_path(convoy_model *model, convoy_tensor x, double probability) {
    return apply(model, (Node){OP_DROPOUT, .attributes.dropout = {(float)probability, true}}, x, NULL);
}
