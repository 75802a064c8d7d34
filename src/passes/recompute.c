#include <stdlib.h>

#include "passes/passes.h"

typedef struct {
    Graph *graph;
    int end_layer;
    bool is_one_unit;     /* else each layer is one */
    TensorId *clones;     /* of the current unit's tensors */
    int32_t *clone_units; /* the unit that each clone was made for */
} Recomputation;

/* From 1; 0 for a layer that is not repeated. */
static int32_t unit_of(const Recomputation *pass, const Node *node) {
    return node->layer >= pass->end_layer ? 0 : pass->is_one_unit ? 1 : node->layer + 1;
}

static void read_clones(const Recomputation *pass, Node *node) {
    for (int role = 0; role < ROLE_FIRST_WRITTEN; role++) {
        TensorId id = node->operands[role];
        if (id && pass->clone_units[id] == unit_of(pass, node))
            node->operands[role] = pass->clones[id];
    }
}

/* Nodes that change state, such as the tracking of statistics, must run once and are left out. So are those
 * that meet the other replicas: their small results are kept instead. */
static void repeat_unit(Recomputation *pass, const NodeList *nodes, int32_t unit) {
    for (int64_t i = 0; i < nodes->count && nodes->items[i].phase == PHASE_FORWARD; i++) {
        if (unit_of(pass, &nodes->items[i]) != unit || nodes->items[i].operands[ROLE_TARGET] ||
            nodes->items[i].op == OP_BN_MERGE)
            continue;
        Node node = nodes->items[i];
        read_clones(pass, &node);
        for (int role = ROLE_FIRST_WRITTEN; role < ROLE_FIRST_STATE; role++) {
            TensorId id = node.operands[role];
            if (!id)
                continue;
            node.operands[role] = pass->clones[id] =
                cvy_graph_add_tensor(pass->graph, cvy_tensor_like(cvy_graph_tensor(pass->graph, id)));
            pass->clone_units[id] = unit;
        }
        node.phase = PHASE_BACKWARD;
        node.is_recomputed = true;
        cvy_graph_add_node(pass->graph, node);
    }
}

void cvy_pass_recompute(Graph *graph, int end_layer, bool is_one_unit) {
    Recomputation pass = {graph, end_layer, is_one_unit, cvy_graph_tensor_map(graph),
                          cvy_graph_tensor_map(graph)};
    NodeList nodes = cvy_graph_take_nodes(graph);
    int32_t repeated = 0;
    for (int64_t i = 0; i < nodes.count && !graph->out_of_memory; i++) {
        Node node = nodes.items[i];
        int32_t unit = unit_of(&pass, &node);
        if (node.phase == PHASE_BACKWARD && unit) {
            if (unit != repeated)
                repeat_unit(&pass, &nodes, unit);
            repeated = unit;
            read_clones(&pass, &node);
        }
        cvy_graph_add_node(graph, node);
    }
    free(nodes.items);
    free(pass.clones);
    free(pass.clone_units);
    cvy_graph_prune(graph);
}
