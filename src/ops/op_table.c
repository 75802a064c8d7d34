#include "ops/op_table.h"

#include <stdlib.h>

const OpDef *cvy_op_def(OpId op) {
    static const OpDef *const families[] = {cvy_map_ops,   cvy_window_ops,  cvy_norm_ops,
                                            cvy_scale_ops, cvy_channel_ops, cvy_training_ops};
    const OpDef *const *family = families;
    while (!(*family)[op].name)
        family++;
    return &(*family)[op];
}

const char *cvy_op_name(OpId op) {
    return cvy_op_def(op)->name;
}

static const char *find_flaw(const Graph *graph, const Node *node, int32_t position, const int32_t *writers) {
    Features required = cvy_op_def(node->op)->required;
    for (int role = 0; role < ROLE_COUNT; role++) {
        TensorId id = node->operands[role];
        if (!id && required & ROLE_BIT(role))
            return "lacks an operand";
        const Tensor *tensor = cvy_graph_tensor(graph, id);
        if (!id || tensor->region != REGION_WORK)
            continue;
        /* A view, and a tensor made of views, is written through its relatives. */
        if (role < ROLE_FIRST_WRITTEN && writers[id] >= position)
            return "reads a tensor before it is written";
        if (role >= ROLE_FIRST_WRITTEN && writers[id] != position)
            return "writes a tensor that another node writes";
    }
    return NULL;
}

convoy_status cvy_graph_verify(Graph *graph, const char *after, convoy_error *err) {
    int32_t *writers = cvy_graph_writers(graph);
    convoy_status status = graph->out_of_memory ? CVY_OUT_OF_MEMORY(err) : CONVOY_OK;
    for (int32_t i = 0; status == CONVOY_OK && i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        const char *flaw = find_flaw(graph, node, i + 1, writers);
        if (flaw)
            status = CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "after %s, node %d (%s) %s; please report this",
                              after, i, cvy_op_name(node->op), flaw);
    }
    free(writers);
    return status;
}
