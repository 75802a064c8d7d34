/* Nodes as back ends see them, and their cost. */
#include <string.h>

#include "ops/op_table.h"

static TensorSpec tensor_spec(const Graph *graph, TensorId id) {
    int64_t first_channel;
    const Tensor *tensor = cvy_graph_tensor(graph, id);
    const Tensor *root = cvy_graph_tensor(graph, cvy_graph_root(graph, id, &first_channel));
    int64_t element_bytes = cvy_dtype_bytes(tensor->dtype);
    bool moves_with_chunk =
        (int)root->region >= REGION_TRANSIENT_COUNT && (int)root->region < REGION_BOUND_COUNT;
    int64_t offset =
        (root->offset_bytes + first_channel * element_bytes) | (moves_with_chunk ? element_bytes : 64);
    return (TensorSpec){tensor->dtype,
                        (int32_t)(offset & -offset),
                        tensor->n,
                        tensor->h,
                        tensor->w,
                        tensor->c,
                        root->pixel_stride ? root->pixel_stride : root->c};
}

NodeSpec cvy_node_spec(const Graph *graph, const Node *node) {
    NodeSpec spec;
    memset(&spec, 0, sizeof spec);
    spec.op = cvy_op_def(node->op)->is_map ? OP_MAP : node->op;
    spec.stages = node->stages;
    spec.attributes = node->attributes;
    spec.stages.gate_is_bn_input =
        node->operands[ROLE_GATE] && node->operands[ROLE_GATE] == node->operands[ROLE_BN_INPUT];
    for (int role = 0; role < ROLE_COUNT; role++)
        if (node->operands[role])
            spec.operands[role] = tensor_spec(graph, node->operands[role]);
    return spec;
}

int64_t cvy_spec_flops(const NodeSpec *spec) {
    const OpDef *def = cvy_op_def(spec->op);
    return def->flops ? def->flops(spec) : 0;
}
