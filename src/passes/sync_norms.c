#include <stdlib.h>

#include "passes/passes.h"

/* Backward takes the mean of the replicas' sums. With its own count, that gives each replica the whole
 * batch's coefficients, and its share of the parameters' gradients. */
static void add_meeting(Graph *graph, Node writer, Role role, int replicas) {
    TensorId joint = writer.operands[role];
    int64_t channels = cvy_graph_tensor(graph, joint)->c;
    Node share = {OP_BN_MERGE, .layer = writer.layer, .phase = writer.phase};
    share.attributes.norm.factor = role == ROLE_MOMENTS;
    Node merge = share;
    share.gathers = true;
    share.operands[ROLE_X] = writer.operands[role] =
        cvy_graph_add_tensor(graph, cvy_tensor_table(2, channels));
    share.operands[ROLE_RESULT] = merge.operands[ROLE_X] =
        cvy_graph_add_tensor(graph, cvy_tensor_table(2 * (int64_t)replicas, channels));
    merge.operands[ROLE_RESULT] = joint;
    cvy_graph_add_node(graph, writer);
    cvy_graph_add_node(graph, share);
    cvy_graph_add_node(graph, merge);
}

void cvy_pass_sync_norms(Graph *graph, int replicas) {
    NodeList nodes = cvy_graph_take_nodes(graph);
    for (int64_t i = 0; i < nodes.count; i++) {
        Node node = nodes.items[i];
        if (node.op == OP_BN_TRACK)
            node.attributes.norm.count *= (float)replicas;
        if (node.operands[ROLE_MOMENTS] || node.operands[ROLE_GRAD_SUMS])
            add_meeting(graph, node, node.operands[ROLE_MOMENTS] ? ROLE_MOMENTS : ROLE_GRAD_SUMS, replicas);
        else
            cvy_graph_add_node(graph, node);
    }
    free(nodes.items);
}
