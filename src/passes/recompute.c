#include <stdlib.h>

#include "passes/passes.h"

typedef struct {
    Graph *graph;
    TensorId *clones;      /* of the current layer's tensors */
    int32_t *clone_layers; /* 1 + the layer that each clone was made for */
} Recomputation;

static void read_clones(const Recomputation *pass, Node *node) {
    for (int role = 0; role < ROLE_FIRST_WRITTEN; role++) {
        TensorId id = node->operands[role];
        if (id && pass->clone_layers[id] == node->layer + 1)
            node->operands[role] = pass->clones[id];
    }
}

/* Nodes that change state, such as the tracking of statistics, must run once and are left out. */
static void repeat_layer(Recomputation *pass, const NodeList *nodes, int layer) {
    for (int64_t i = 0; i < nodes->count && nodes->items[i].phase == PHASE_FORWARD; i++) {
        if (nodes->items[i].layer != layer || nodes->items[i].operands[ROLE_TARGET])
            continue;
        Node node = nodes->items[i];
        read_clones(pass, &node);
        for (int role = ROLE_FIRST_WRITTEN; role < ROLE_FIRST_STATE; role++) {
            TensorId id = node.operands[role];
            if (!id)
                continue;
            node.operands[role] = pass->clones[id] =
                cvy_graph_add_tensor(pass->graph, cvy_tensor_like(cvy_graph_tensor(pass->graph, id)));
            pass->clone_layers[id] = layer + 1;
        }
        node.phase = PHASE_BACKWARD;
        node.is_recomputed = true;
        cvy_graph_add_node(pass->graph, node);
    }
}

void cvy_pass_recompute(Graph *graph, int end_layer) {
    Recomputation pass = {graph, cvy_graph_tensor_map(graph), cvy_graph_tensor_map(graph)};
    NodeList nodes = cvy_graph_take_nodes(graph);
    int repeated = -1;
    for (int64_t i = 0; i < nodes.count && !graph->out_of_memory; i++) {
        Node node = nodes.items[i];
        if (node.phase == PHASE_BACKWARD && node.layer < end_layer) {
            if (node.layer != repeated)
                repeat_layer(&pass, &nodes, node.layer);
            repeated = node.layer;
            read_clones(&pass, &node);
        }
        cvy_graph_add_node(graph, node);
    }
    free(nodes.items);
    free(pass.clones);
    free(pass.clone_layers);
    cvy_graph_prune(graph);
}
