/* Rewrites of the backward pass that save memory traffic. Each is kept where the back end takes its nodes,
 * and counts no more bytes for them than before. */
#include <stdlib.h>

#include "passes/passes.h"

static int64_t traffic_of(const Graph *graph, const Backend *backend, const Node *first, const Node *second) {
    int64_t total = 0;
    for (int i = 0; i < (second->is_removed ? 1 : 2); i++) {
        const NodeSpec spec = cvy_node_spec(graph, i ? second : first);
        const KernelInfo info = backend->ops->query(backend, &spec);
        if (!info.supported)
            return INT64_MAX;
        total += info.launches ? info.traffic_bytes : cvy_spec_bytes(&spec);
    }
    return total;
}

static void replace_if_lighter(Graph *graph, const Backend *backend, Node *first, Node *second,
                               Node rewritten[2], int64_t least_saving) {
    for (int i = 0; i < 2; i++) /* a single stage must keep its operands */
        rewritten[i].op = cvy_op_def(rewritten[i].op)->is_map ? OP_MAP : rewritten[i].op;
    const int64_t after = traffic_of(graph, backend, &rewritten[0], &rewritten[1]);
    if (after != INT64_MAX && after + least_saving <= traffic_of(graph, backend, first, second)) {
        *first = rewritten[0];
        *second = rewritten[1];
    }
}

/* Batch norm's gradient applies the gate again, so the pass that takes the sums need store nothing. After a
 * convolution it reads what that wrote; otherwise it repeats the whole node. */
static void gate_twice(Graph *graph, const Backend *backend, Node *summing, Node *applying) {
    const TensorId *from = summing->operands;
    if (!from[ROLE_GATE] || summing->stages.gate_first || !from[ROLE_GRAD_SUMS] || from[ROLE_X_KEPT] ||
        from[ROLE_BN_INPUT] != applying->operands[ROLE_BN_INPUT] || summing->phase != applying->phase)
        return;
    const bool convolves = summing->op == OP_CONV_DATA_GRAD;
    Node pair[] = {*summing, *summing};
    if (convolves) {
        if (from[ROLE_GATE] != from[ROLE_BN_INPUT] || from[ROLE_ADDEND])
            return;
        pair[0].stages.stores_ungated = true;
        pair[1] = (Node){OP_MAP,
                         {.gate = summing->stages.gate},
                         .operands = {[ROLE_X] = from[ROLE_RESULT],
                                      [ROLE_GATE] = from[ROLE_GATE],
                                      [ROLE_GATE_COEF] = from[ROLE_GATE_COEF],
                                      [ROLE_BN_INPUT] = from[ROLE_BN_INPUT]},
                         .phase = applying->phase};
    } else {
        pair[0].operands[ROLE_RESULT] = pair[1].operands[ROLE_GRAD_SUMS] = pair[1].operands[ROLE_BN_MOMENTS] =
            0;
    }
    pair[1].layer = applying->layer;
    pair[1].operands[ROLE_GRAD_TABLE] = applying->operands[ROLE_WEIGHT];
    pair[1].operands[ROLE_RESULT] = applying->operands[ROLE_RESULT];
    /* A fused engine makes the first a draw, but it may lose its trial. */
    replace_if_lighter(graph, backend, summing, applying, pair, convolves ? 0 : 1);
}

/* Two batch norms whose results were added share a gradient. The first one's pass takes the second's sums. */
static void sum_in_passing(Graph *graph, const Backend *backend, Node *applying, Node *summing) {
    if (applying->op != OP_BN_GRAD_APPLY || applying->operands[ROLE_GRAD_SUMS] ||
        applying->phase != summing->phase)
        return;
    Node pair[] = {*applying, {.is_removed = true}};
    pair[0].operands[ROLE_X_OTHER] = summing->operands[ROLE_BN_INPUT];
    pair[0].operands[ROLE_BN_MOMENTS] = summing->operands[ROLE_BN_MOMENTS];
    pair[0].operands[ROLE_GRAD_SUMS] = summing->operands[ROLE_GRAD_SUMS];
    replace_if_lighter(graph, backend, applying, summing, pair, 1);
}

/* The gate reads a bit for each element of a ReLU's result, which the ReLU writes beside it. */
static void gate_by_bits(Graph *graph, const Backend *backend, Node *rectifying, Node *gating) {
    Tensor bits = cvy_tensor_like(cvy_graph_tensor(graph, gating->operands[ROLE_GATE]));
    if (rectifying->stages.activation != ACTIVATION_RELU || rectifying->stages.gate || bits.c % 8 != 0 ||
        rectifying->operands[ROLE_RESULT] != gating->operands[ROLE_GATE])
        return;
    bits.dtype = DTYPE_U8;
    bits.c /= 8;
    Node pair[] = {*rectifying, *gating};
    if (!pair[0].operands[ROLE_BITS])
        pair[0].operands[ROLE_BITS] = cvy_graph_add_tensor(graph, bits);
    pair[1].operands[ROLE_GATE_BITS] = pair[0].operands[ROLE_BITS];
    pair[1].operands[ROLE_GATE] = 0;
    if (!graph->out_of_memory)
        replace_if_lighter(graph, backend, rectifying, gating, pair, 1);
}

void cvy_pass_lighten(Graph *graph, const Backend *backend) {
    int32_t *writers = cvy_graph_writers(graph), *read_counts = cvy_graph_tensor_map(graph),
            *appliers = cvy_graph_tensor_map(graph);
    Node *nodes = graph->nodes.items;
    bool recomputes = false;
    for (int32_t i = 0; i < graph->nodes.count && !graph->out_of_memory; i++) {
        recomputes |= nodes[i].is_recomputed;
        for (int role = 0; role < ROLE_FIRST_WRITTEN; role++)
            read_counts[cvy_graph_root(graph, nodes[i].operands[role], NULL)]++;
    }
    for (int32_t i = 0; i < graph->nodes.count && !graph->out_of_memory; i++) {
        Node *node = &nodes[i];
        const TensorId *operands = node->operands, x = operands[ROLE_X], gate = operands[ROLE_GATE];
        if (node->op == OP_BN_GRAD_APPLY) {
            appliers[x] = i + 1;
            if (!operands[ROLE_ADDEND] && writers[x] && read_counts[x] == 1 &&
                cvy_graph_tensor(graph, x)->region == REGION_WORK)
                gate_twice(graph, backend, &nodes[writers[x] - 1], node);
        } else if (node->op == OP_GRAD_SUMS && !operands[ROLE_RESULT]) {
            if (writers[operands[ROLE_BN_INPUT]] && writers[operands[ROLE_BN_INPUT]] < appliers[x] &&
                writers[operands[ROLE_BN_MOMENTS]] < appliers[x])
                sum_in_passing(graph, backend, &nodes[appliers[x] - 1], node);
        } else if (node->stages.gate == ACTIVATION_RELU && !operands[ROLE_GATE_COEF] && writers[gate]) {
            /* Recomputation is there to save memory, so no bits wait from the first forward pass. */
            if (nodes[writers[gate] - 1].is_recomputed == recomputes)
                gate_by_bits(graph, backend, &nodes[writers[gate] - 1], node);
        }
    }
    free(writers);
    free(read_counts);
    free(appliers);
    cvy_graph_compact(graph);
}
