#include "passes/passes.h"

bool cvy_node_is_weight_gradient(const Graph *graph, const Node *node) {
    for (int role = ROLE_FIRST_WRITTEN; role < ROLE_FIRST_STATE; role++)
        if (node->operands[role])
            return false;
    return cvy_graph_tensor(graph, node->operands[ROLE_TARGET])->region == REGION_GRADIENTS;
}

void cvy_pass_split_backward(Graph *graph, int first_layer) {
    int64_t count = graph->nodes.count;
    for (int64_t i = 0; i < count; i++) {
        Node node = graph->nodes.items[i];
        if (node.layer < first_layer || !cvy_node_is_weight_gradient(graph, &node))
            continue;
        graph->nodes.items[i].is_removed = true;
        node.phase = PHASE_WEIGHTS;
        cvy_graph_add_node(graph, node);
    }
    cvy_graph_compact(graph);
}
