/* The text form of nodes and graphs, for profiles, messages and `convoy plan --dump`. */
#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"
#include "ops/op_table.h"

static const char *const role_names[ROLE_COUNT] = {[ROLE_X] = "x",
                                                   [ROLE_X_COEF] = "x_coef",
                                                   [ROLE_X_SCALE] = "x_scale",
                                                   [ROLE_X_OTHER] = "x_other",
                                                   [ROLE_X_OTHER_COEF] = "x_other_coef",
                                                   [ROLE_X_TABLE] = "x_table",
                                                   [ROLE_X_KEPT] = "x_kept",
                                                   [ROLE_DY] = "dy",
                                                   [ROLE_TAIL] = "tail",
                                                   [ROLE_WEIGHT] = "weight",
                                                   [ROLE_GAMMA] = "gamma",
                                                   [ROLE_TABLE] = "table",
                                                   [ROLE_BETA] = "beta",
                                                   [ROLE_COEF] = "coef",
                                                   [ROLE_SCALE] = "scale",
                                                   [ROLE_ADDEND] = "add",
                                                   [ROLE_ADDEND_COEF] = "add_coef",
                                                   [ROLE_ADDEND_SCALE] = "add_scale",
                                                   [ROLE_GATE] = "gate",
                                                   [ROLE_GATE_COEF] = "gate_coef",
                                                   [ROLE_GATE_BITS] = "gate_bits",
                                                   [ROLE_GRAD_TABLE] = "grad_table",
                                                   [ROLE_BITS] = "bits",
                                                   [ROLE_BN_INPUT] = "bn_input",
                                                   [ROLE_BN_MOMENTS] = "bn_moments",
                                                   [ROLE_MOMENTS] = "moments",
                                                   [ROLE_GRAD_SUMS] = "grad_sums",
                                                   [ROLE_ARGMAX] = "argmax",
                                                   [ROLE_RESULT] = "result",
                                                   [ROLE_CONTROL] = "control",
                                                   [ROLE_SUMMARY] = "summary"};

static void append(char *text, size_t capacity, const char *mark, const char *name) {
    size_t used = strlen(text);
    if (name)
        snprintf(text + used, capacity - used, "%s%s", mark, name);
}

void cvy_spec_describe(const NodeSpec *spec, char *text, size_t capacity) {
    const Features stages = HAS(X_COEF) | HAS(X_SCALE) | HAS(X_KEPT) | HAS(COEF) | HAS(SCALE) | HAS(ADDEND) |
                            HAS(ADDEND_SCALE) | HAS(GATE) | HAS(GATE_BITS) | HAS(GRAD_TABLE) | HAS(BITS) |
                            HAS(MOMENTS) | HAS(GRAD_SUMS) | HAS(TABLE);
    const OpDef *def = cvy_op_def(spec->op);
    const TensorSpec *x = &spec->operands[cvy_spec_has(spec, ROLE_X) ? ROLE_X : ROLE_RESULT];
    char attributes[96] = "", result[32] = "";
    if (def->describe)
        def->describe(spec, attributes, sizeof attributes);
    if (cvy_op_has_window(spec->op))
        snprintf(result, sizeof result, ">%" PRId64,
                 spec->operands[cvy_spec_has(spec, ROLE_DY) ? ROLE_DY : cvy_spec_extent(spec)].c);
    snprintf(text, capacity, "%s%s %" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 "%s", def->name, attributes,
             x->n, x->h, x->w, x->c, result);
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (role == ROLE_X_SCALE)
            append(text, capacity, " +x_", cvy_activations[spec->stages.x_activation].name);
        if (role == ROLE_GATE)
            append(text, capacity, " +", cvy_activations[spec->stages.activation].name);
        if (stages & ROLE_BIT(role) && cvy_spec_has(spec, role))
            append(text, capacity, " +", role_names[role]);
        if (role == ROLE_GATE && spec->stages.gate != ACTIVATION_RELU)
            append(text, capacity, "_", cvy_activations[spec->stages.gate].name);
    }
    append(text, capacity, " ", spec->stages.stores_ungated ? "(stored ungated)" : NULL);
}

static const char *operand_name(const OpDef *def, Role role) {
    for (int i = 0; i < CVY_COUNT_OF(def->operands); i++)
        if (def->operands[i].name && def->operands[i].role == role)
            return def->operands[i].name;
    return role_names[role] ? role_names[role] : "operand";
}

static void print_tensor(const Graph *graph, const convoy_model *model, TensorId id, FILE *stream) {
    int64_t first;
    const Tensor *tensor = cvy_graph_tensor(graph, id);
    TensorId root = cvy_graph_root(graph, id, &first);
    if (tensor->region == REGION_WEIGHTS || tensor->region == REGION_GRADIENTS ||
        tensor->region == REGION_RUNNING)
        fputs(cvy_model_variable(model, tensor->variable)->name, stream);
    else if (root != id)
        fprintf(stream, "t%d[%" PRId64 ":%" PRId64 "]", root, first, first + tensor->c);
    else
        fprintf(stream, "t%d", id);
}

void cvy_graph_print(const Graph *graph, const convoy_model *model, FILE *stream) {
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        if (i == 0 || node->layer != node[-1].layer || node->phase != node[-1].phase ||
            node->is_recomputed != node[-1].is_recomputed)
            fprintf(stream, "%s, %s:\n", cvy_model_layer_name(model, node->layer),
                    node->is_recomputed ? "recomputed" : cvy_phase_name(node->phase));
        NodeSpec spec = cvy_node_spec(graph, node);
        char text[240];
        cvy_spec_describe(&spec, text, sizeof text);
        fprintf(stream, "  %s %s:", text,
                cvy_dtype_name(spec.operands[node->operands[ROLE_X] ? ROLE_X : ROLE_RESULT].dtype));
        for (int role = 0; role < ROLE_COUNT; role++) {
            fputs(role == ROLE_FIRST_WRITTEN ? " ->" : "", stream);
            if (!node->operands[role])
                continue;
            fprintf(stream, " %s=", operand_name(cvy_op_def(node->op), role));
            print_tensor(graph, model, node->operands[role], stream);
        }
        fputc('\n', stream);
    }
}
