/* Nodes as back ends see them. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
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
    for (int role = 0; role < ROLE_COUNT; role++)
        if (node->operands[role])
            spec.operands[role] = tensor_spec(graph, node->operands[role]);
    return spec;
}

int64_t cvy_spec_flops(const NodeSpec *spec) {
    if (spec->op != OP_CONV && spec->op != OP_CONV_DATA_GRAD && spec->op != OP_CONV_WEIGHT_GRAD)
        return 0;
    Role output = spec->op == OP_CONV ? ROLE_RESULT : spec->op == OP_CONV_DATA_GRAD ? ROLE_X : ROLE_DY;
    const TensorSpec *filter = &spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_WEIGHT];
    return 2 * cvy_spec_pixels(&spec->operands[output]) * cvy_spec_pixels(filter) * filter->c;
}

void cvy_spec_describe(const NodeSpec *spec, char *text, size_t capacity) {
    const OpDef *def = cvy_op_def(spec->op);
    const Window *window = &spec->attributes.window;
    char window_text[48] = "", result_text[32] = "", stages[96] = "";
    if (!def->is_map && (def->takes_prologue || def->takes_epilogue)) {
        Role other = cvy_spec_has(spec, ROLE_DY) ? ROLE_DY : ROLE_RESULT;
        snprintf(window_text, sizeof window_text, " %dx%d/%d", window->height, window->width,
                 window->stride_y);
        snprintf(result_text, sizeof result_text, ">%" PRId64, spec->operands[other].c);
    }
    const struct {
        bool present;
        const char *name;
    } parts[] = {{cvy_spec_has(spec, ROLE_X_COEF), " +x_coef"},
                 {spec->stages.x_activation, " +x_relu"},
                 {cvy_spec_has(spec, ROLE_COEF), " +coef"},
                 {cvy_spec_has(spec, ROLE_ADDEND), " +add"},
                 {spec->stages.activation, " +relu"},
                 {cvy_spec_has(spec, ROLE_GATE), " +gate"},
                 {cvy_spec_has(spec, ROLE_MOMENTS), " +moments"},
                 {cvy_spec_has(spec, ROLE_GRAD_SUMS), " +grad_sums"}};
    for (int i = 0; i < CVY_COUNT_OF(parts); i++)
        if (parts[i].present)
            strncat(stages, parts[i].name, sizeof stages - strlen(stages) - 1);
    const TensorSpec *x = &spec->operands[cvy_spec_has(spec, ROLE_X) ? ROLE_X : ROLE_RESULT];
    snprintf(text, capacity, "%s%s %" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 "%s%s", def->name,
             window_text, x->n, x->h, x->w, x->c, result_text, stages);
}
