#include <stdlib.h>

#include "passes/passes.h"

static TensorId add_state_table(Graph *graph, Region region, int64_t rows, const Tensor *scale) {
    Tensor table = cvy_tensor_table(rows, scale->c);
    table.region = region;
    table.variable = scale->variable + (VARIABLE_RUNNING_MEAN - VARIABLE_BN_SCALE);
    return cvy_graph_add_tensor(graph, table);
}

convoy_status cvy_pass_statistics(Graph *graph, const convoy_model *model, convoy_error *err) {
    convoy_status status = CONVOY_OK;
    NodeList nodes = cvy_graph_take_nodes(graph);
    for (int64_t i = 0; i < nodes.count && status == CONVOY_OK; i++) {
        Node node = nodes.items[i];
        Tensor scale = *cvy_graph_tensor(graph, node.operands[ROLE_WEIGHT]);
        if (node.op == OP_BN_FINALIZE && !scale.needs_gradient) {
            node.operands[ROLE_X] = add_state_table(graph, REGION_RUNNING, 2, &scale);
        } else if (node.op == OP_BN_FINALIZE) {
            const Tensor *x =
                cvy_graph_tensor(graph, nodes.items[i - 1].operands[ROLE_X]); /* of its moments */
            int64_t count = x->n * x->h * x->w;
            if (count < 2)
                status = CVY_FAIL(
                    err, CONVOY_ERROR_USAGE,
                    "batch norm %s would see one value per channel (a micro-batch of 1 image, 1x1 pixels); "
                    "use a --batch of at least 2 for each chunk, or a larger --image-size",
                    cvy_model_variable(model, scale.variable)->name);
            node.attributes.norm.count = (float)count;
            Node track = {OP_BN_TRACK, .attributes = node.attributes, .layer = node.layer};
            track.operands[ROLE_X] = node.operands[ROLE_X];
            track.operands[ROLE_TARGET] = add_state_table(graph, REGION_TRACKED, 3, &scale);
            cvy_graph_add_node(graph, track);
        }
        cvy_graph_add_node(graph, node);
    }
    free(nodes.items);
    cvy_graph_prune(graph);
    return status;
}
