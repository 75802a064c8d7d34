#include <stdlib.h>

#include "passes/passes.h"

/* In a frozen model, a node without weights follows its layer: only the head's is trained. */
static bool is_trained(const Graph *graph, const convoy_model *model, Mode mode, const Node *node) {
    if (node->operands[ROLE_WEIGHT])
        return cvy_graph_tensor(graph, node->operands[ROLE_WEIGHT])->needs_gradient;
    return mode == MODE_TRAIN || (mode == MODE_FROZEN && node->layer == cvy_model_layer_count(model) - 1);
}

static convoy_status check_statistics(const Graph *graph, const convoy_model *model, const Node *node,
                                      convoy_error *err) {
    const Tensor *x = cvy_graph_tensor(graph, node->operands[ROLE_X]);
    if (node->op != OP_BATCH_NORM || x->n * x->h * x->w > 1)
        return CONVOY_OK;
    return CVY_FAIL(
        err, CONVOY_ERROR_USAGE,
        "batch norm %s would see one value per channel (a micro-batch of 1 image, 1x1 pixels); "
        "use a `batch` of at least 2 for each chunk, or a larger `image-size`",
        cvy_model_variable(model, cvy_graph_tensor(graph, node->operands[ROLE_WEIGHT])->variable)->name);
}

/* Coefficients from running statistics wait for nothing. Ahead of the layer's convolutions, they can join an
 * epilogue. */
static void hoist_coefficients(Graph *graph, int64_t index) {
    Node *nodes = graph->nodes.items, node = nodes[index];
    if (node.op != OP_BN_FINALIZE)
        return;
    for (; index > 0 && nodes[index - 1].layer == node.layer && nodes[index - 1].op != OP_NORMALIZE_IMAGE;
         index--)
        nodes[index] = nodes[index - 1];
    nodes[index] = node;
}

convoy_status cvy_pass_mode(Graph *graph, const convoy_model *model, Mode mode, convoy_error *err) {
    convoy_status status = CONVOY_OK;
    NodeList nodes = cvy_graph_take_nodes(graph);
    for (const Node *node = nodes.items; node < nodes.items + nodes.count && status == CONVOY_OK; node++) {
        ModeRule *rule = cvy_op_def(node->op)->set_mode;
        bool trains = is_trained(graph, model, mode, node);
        int64_t first = graph->nodes.count;
        if (trains)
            status = check_statistics(graph, model, node, err);
        if (rule)
            rule(graph, *node, trains);
        else
            cvy_graph_add_node(graph, *node);
        for (int64_t i = first; i < graph->nodes.count; i++) {
            graph->nodes.items[i].layer = node->layer;
            if (!trains)
                hoist_coefficients(graph, i);
        }
    }
    free(nodes.items);
    cvy_graph_prune(graph);
    return status;
}
