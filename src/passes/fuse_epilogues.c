/* Merges each elementwise node into the node that writes its input, where the back end accepts the result. */
#include <stdlib.h>

#include "passes/passes.h"

typedef enum { STAGE_NONE, STAGE_COEF, STAGE_SCALE, STAGE_ADD, STAGE_RELU, STAGE_GATE, STAGE_SUMS } Stage;

typedef struct {
    Graph *graph;
    const Backend *backend;
    int32_t *writers, *read_counts;
} Merging;

static Stage last_stage(const Node *node) {
    const TensorId *operands = node->operands;
    if (operands[ROLE_MOMENTS] || operands[ROLE_GRAD_SUMS])
        return STAGE_SUMS;
    if (operands[ROLE_GATE])
        return STAGE_GATE;
    if (node->stages.activation)
        return STAGE_RELU;
    if (operands[ROLE_ADDEND])
        return STAGE_ADD;
    return operands[ROLE_SCALE] ? STAGE_SCALE : operands[ROLE_COEF] ? STAGE_COEF : STAGE_NONE;
}

/* Appends the single stage of `node`, if the fixed order of an epilogue allows. */
static bool append_stage(Node *producer, const Node *node) {
    Stage stage = last_stage(node), last = last_stage(producer);
    bool adds_after_gate = stage == STAGE_ADD && last == STAGE_GATE && !producer->operands[ROLE_ADDEND] &&
                           !producer->stages.activation;
    if (stage != STAGE_NONE && stage <= last && !adds_after_gate)
        return false;
    for (int role = ROLE_X + 1; role < ROLE_FIRST_WRITTEN; role++)
        if (node->operands[role] && producer->operands[role]) /* as BN_INPUT is, between two batch norms */
            return false;
    producer->stages.activation |= node->stages.activation;
    producer->stages.gate |= node->stages.gate;
    producer->stages.gate_first |= adds_after_gate;
    for (int role = ROLE_X + 1; role < ROLE_COUNT; role++)
        if (node->operands[role])
            producer->operands[role] = node->operands[role];
    return true;
}

static bool is_cast(const Graph *graph, const Node *node) {
    TensorId result = node->operands[ROLE_RESULT];
    return result &&
           cvy_graph_tensor(graph, result)->dtype != cvy_graph_tensor(graph, node->operands[ROLE_X])->dtype;
}

static bool try_merge(Merging *pass, const Node *node) {
    TensorId x = node->operands[ROLE_X];
    int32_t position = pass->writers[x];
    if (!position)
        return false;
    Node merged = pass->graph->nodes.items[position - 1];
    const OpDef *def = cvy_op_def(merged.op);
    bool replaces_x = node->operands[ROLE_RESULT] != 0;
    if (!def->takes_epilogue || merged.phase != node->phase || is_cast(pass->graph, node) ||
        is_cast(pass->graph, &merged))
        return false;
    if (replaces_x && (pass->read_counts[x] > 1 || cvy_graph_tensor(pass->graph, x)->region != REGION_WORK))
        return false;
    for (int role = ROLE_X + 1; role < ROLE_FIRST_WRITTEN; role++)
        if (node->operands[role] && pass->writers[node->operands[role]] >= position)
            return false;
    if (!append_stage(&merged, node) || !cvy_backend_accepts(pass->backend, pass->graph, &merged))
        return false;

    pass->graph->nodes.items[position - 1] = merged;
    pass->read_counts[x]--;
    for (int role = ROLE_FIRST_WRITTEN; role < ROLE_FIRST_STATE; role++)
        if (node->operands[role])
            pass->writers[node->operands[role]] = position;
    return true;
}

void cvy_pass_fuse_epilogues(Graph *graph, const Backend *backend) {
    Merging pass = {graph, backend, cvy_graph_writers(graph), cvy_graph_tensor_map(graph)};
    for (int64_t i = 0; i < graph->nodes.count && !graph->out_of_memory; i++)
        for (int role = 0; role < ROLE_FIRST_WRITTEN; role++)
            pass.read_counts[graph->nodes.items[i].operands[role]]++;

    for (int64_t i = 0; i < graph->nodes.count && !graph->out_of_memory; i++) {
        Node *node = &graph->nodes.items[i];
        TensorId x = node->operands[ROLE_X], addend = node->operands[ROLE_ADDEND];
        if (!cvy_op_def(node->op)->is_map)
            continue;
        /* Only the term that is written later can take the sum: the other exists by then. */
        if (addend && pass.writers[addend] > pass.writers[x]) {
            node->operands[ROLE_X] = addend;
            node->operands[ROLE_ADDEND] = x;
        }
        node->is_removed = try_merge(&pass, node);
    }
    free(pass.writers);
    free(pass.read_counts);
    cvy_graph_compact(graph);
}
