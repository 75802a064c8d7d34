/* The public building calls, each of which describes a node. */
#include <string.h>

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

convoy_tensor convoy_model_conv(convoy_model *model, const char *name, convoy_tensor x, int64_t channels,
                                convoy_window window) {
    return cvy_model_apply(model, slide(OP_CONV, x, window), (NewVariables){name, channels});
}

convoy_tensor convoy_model_linear(convoy_model *model, const char *name, convoy_tensor x, int64_t features) {
    x = cvy_model_apply(model, slide(OP_CONV, x, convoy_window_centered(1, 1, 1)),
                        (NewVariables){name, features, true});
    if (x && cvy_graph_tensor(&model->graph, x)->h * cvy_graph_tensor(&model->graph, x)->w != 1)
        return CVY_MISTAKE(model, "the linear layer %s needs a 1x1 feature map; pool first", name);
    return apply(model, (Node){OP_BIAS}, x, name);
}

convoy_tensor convoy_model_batch_norm(convoy_model *model, const char *name, convoy_tensor x) {
    return apply(model, (Node){OP_BATCH_NORM, .attributes.norm.epsilon = 1e-5f}, x, name);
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

convoy_tensor convoy_model_max_pool(convoy_model *model, convoy_tensor x, convoy_window window) {
    return apply(model, slide(OP_MAX_POOL, x, window), x, NULL);
}

convoy_tensor convoy_model_avg_pool(convoy_model *model, convoy_tensor x, convoy_window window) {
    return apply(model, slide(OP_AVG_POOL, x, window), x, NULL);
}

convoy_tensor convoy_model_global_avg_pool(convoy_model *model, convoy_tensor x) {
    Node node = slide(OP_AVG_POOL, x, convoy_window_centered(1, 1, 1));
    node.attributes.window.pooling = POOLING_ADAPTIVE;
    return apply(model, node, x, NULL);
}

convoy_tensor convoy_model_dropout(convoy_model *model, convoy_tensor x, double probability) {
    return apply(model, (Node){OP_DROPOUT, .attributes.dropout = {(float)probability}}, x, NULL);
}

convoy_tensor convoy_model_drop_path(convoy_model *model, convoy_tensor x, double probability) {
    return apply(model, (Node){OP_DROPOUT, .attributes.dropout = {(float)probability, true}}, x, NULL);
}
