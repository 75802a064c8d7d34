/* Hands a pass over two maps to the convolution that reads its result first. The convolution stores that
 * result for the other readers, and the traffic runs beside its arithmetic. */
#include "passes/passes.h"

static Features roles_of(const Node *node) {
    Features roles = 0;
    for (int role = 0; role < ROLE_COUNT; role++)
        roles |= node->operands[role] ? ROLE_BIT(role) : 0;
    return roles;
}

/* A residual sum, or batch norm's gradient. */
static bool take_over(Node *reader, const Node *producer) {
    const TensorId *from = producer->operands;
    const Features roles = roles_of(producer), sum = X_TO_RESULT | HAS(ADDEND);
    if (producer->op == OP_BN_GRAD_APPLY && !from[ROLE_ADDEND]) {
        reader->operands[ROLE_X_OTHER] = from[ROLE_BN_INPUT];
        reader->operands[ROLE_X_TABLE] = from[ROLE_WEIGHT];
    } else if (cvy_op_def(producer->op)->is_map && (roles & ~(HAS(COEF) | HAS(ADDEND_COEF))) == sum) {
        reader->operands[ROLE_X_COEF] = from[ROLE_COEF];
        reader->operands[ROLE_X_OTHER] = from[ROLE_ADDEND];
        reader->operands[ROLE_X_OTHER_COEF] = from[ROLE_ADDEND_COEF];
        reader->stages.x_activation = producer->stages.activation;
    } else {
        return false;
    }
    reader->operands[ROLE_X] = from[ROLE_X];
    reader->operands[ROLE_X_KEPT] = from[ROLE_RESULT];
    return true;
}

static bool reads_only_as_input(const Graph *graph, const Node *reader, TensorId id) {
    for (int role = ROLE_X + 1; role < ROLE_FIRST_WRITTEN; role++)
        if (cvy_graph_root(graph, reader->operands[role], NULL) == id)
            return false;
    return (reader->op == OP_CONV || reader->op == OP_CONV_DATA_GRAD) && reader->operands[ROLE_X] == id &&
           !(roles_of(reader) & (HAS(X_COEF) | HAS(X_SCALE))) && !reader->stages.x_activation;
}

void cvy_pass_fuse_kept_inputs(Graph *graph, const Backend *backend) {
    Node *end = graph->nodes.items + graph->nodes.count;
    for (Node *producer = graph->nodes.items; producer < end; producer++) {
        TensorId result = producer->operands[ROLE_RESULT];
        const Tensor *tensor = cvy_graph_tensor(graph, result);
        if (producer->is_removed || !result || tensor->region != REGION_WORK || tensor->parent)
            continue;
        /* Nothing waits for a weight gradient, so the reader may overtake those. */
        Node *reader = producer + 1;
        while (reader < end && cvy_node_is_weight_gradient(graph, reader))
            reader++;
        if (reader == end || reader->phase != producer->phase ||
            reader->is_recomputed != producer->is_recomputed || !reads_only_as_input(graph, reader, result))
            continue;
        Node merged = *reader;
        if (take_over(&merged, producer) && cvy_backend_accepts(backend, graph, &merged)) {
            *producer = merged;
            reader->is_removed = true;
        }
    }
    cvy_graph_compact(graph);
}
