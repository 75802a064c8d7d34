/* Lets the node that takes a batch norm's sums also finish them, where a launch costs more than its work. */
#include <stdlib.h>

#include "passes/passes.h"

static void take_over(Node *summing, const Node *node) {
    summing->operands[ROLE_GAMMA] = node->operands[ROLE_WEIGHT];
    summing->operands[ROLE_BETA] = node->operands[ROLE_BETA];
    summing->operands[ROLE_TABLE] = node->operands[ROLE_RESULT];
    summing->operands[ROLE_TARGET] = node->operands[ROLE_TARGET];
    summing->operands[ROLE_TARGET2] = node->operands[ROLE_TARGET2];
    summing->stages.norm_epsilon = node->attributes.norm.epsilon;
}

void cvy_pass_fuse_tables(Graph *graph, const Backend *backend) {
    int32_t *writers = cvy_graph_writers(graph);
    /* Last first: tracking only joins a node that has its table. */
    for (int64_t i = graph->nodes.count - 1; i >= 0 && !graph->out_of_memory; i--) {
        Node *node = &graph->nodes.items[i];
        TensorId sums = node->operands[ROLE_X];
        if ((node->op != OP_BN_TRACK && node->op != OP_BN_FINALIZE && node->op != OP_BN_GRAD_FINALIZE) ||
            !writers[sums])
            continue;
        Node *summing = &graph->nodes.items[writers[sums] - 1], merged = *summing;
        bool tracks = node->op == OP_BN_TRACK;
        if (merged.operands[node->op == OP_BN_GRAD_FINALIZE ? ROLE_GRAD_SUMS : ROLE_MOMENTS] != sums ||
            merged.phase != node->phase || merged.operands[ROLE_TARGET] ||
            !merged.operands[ROLE_TABLE] == tracks)
            continue;
        if (tracks)
            merged.operands[ROLE_TARGET] = node->operands[ROLE_TARGET];
        else
            take_over(&merged, node);
        if ((node->is_removed = cvy_backend_accepts(backend, graph, &merged)))
            *summing = merged;
    }
    free(writers);
    cvy_graph_compact(graph);
}
