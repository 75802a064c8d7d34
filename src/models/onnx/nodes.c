/* The ops that can be imported, and the walk over a graph's nodes. */
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

#define WINDOW "kernel_shape", "strides", "dilations", "pads", "auto_pad"

static const OpRow rows[] = {
    {"AveragePool", cvy_onnx_pool, 1, 1, {WINDOW, "ceil_mode", "count_include_pad"}},
    {"BatchNormalization", cvy_onnx_batch_norm, 5, 5, {"epsilon", "momentum", "training_mode", "spatial"}},
    {"Cast", cvy_onnx_cast, 1, 1, {"to", "saturate", "round_mode"}},
    {"CastLike", cvy_onnx_cast, 2, 2, {"saturate", "round_mode"}},
    {"Concat", cvy_onnx_concat, 1, SIZE_MAX, {"axis"}},
    {"Constant", cvy_onnx_literal, 0, 0, {"value", "value_int", "value_ints", "value_float", "value_floats"}},
    {"ConstantOfShape", cvy_onnx_filled, 1, 1, {"value"}},
    {"Conv", cvy_onnx_conv, 2, 3, {WINDOW, "group"}},
    {"Dropout", cvy_onnx_dropout, 1, 3, {"ratio", "seed"}},
    {"Expand", cvy_onnx_expand, 2, 2},
    {"Flatten", cvy_onnx_flatten, 1, 1, {"axis"}},
    {"Gather", cvy_onnx_gather, 2, 2, {"axis"}},
    {"Gemm", cvy_onnx_linear, 2, 3, {"alpha", "beta", "transA", "transB"}},
    {"GlobalAveragePool", cvy_onnx_global_pool, 1, 1},
    {"GlobalMaxPool", cvy_onnx_global_pool, 1, 1},
    {"Identity", cvy_onnx_identity, 1, 1},
    {"LayerNormalization", cvy_onnx_layer_norm, 2, 3, {"axis", "epsilon", "stash_type"}},
    {"LogSoftmax", cvy_onnx_softmax, 1, 1, {"axis"}},
    {"MatMul", cvy_onnx_linear, 2, 2},
    {"MaxPool", cvy_onnx_pool, 1, 1, {WINDOW, "ceil_mode", "storage_order"}},
    {"Pad", cvy_onnx_pad, 1, 3, {"mode", "pads", "value"}},
    {"Range", cvy_onnx_range, 3, 3},
    {"ReduceMean", cvy_onnx_mean, 1, 2, {"axes", "keepdims", "noop_with_empty_axes"}},
    {"Reshape", cvy_onnx_reshape, 2, 2, {"allowzero"}},
    {"SequenceAt", cvy_onnx_sequence_at, 2, 2},
    {"Shape", cvy_onnx_shape, 1, 1, {"start", "end"}},
    {"Slice", cvy_onnx_slice, 1, 5, {"starts", "ends", "axes"}},
    {"Softmax", cvy_onnx_softmax, 1, 1, {"axis"}},
    {"Split", cvy_onnx_split, 1, 2, {"axis", "split", "num_outputs"}},
    {"SplitToSequence", cvy_onnx_sequence, 2, 2, {"axis", "keepdims"}},
    {"Squeeze", cvy_onnx_squeeze, 1, 2, {"axes"}},
    {"Transpose", cvy_onnx_transpose, 1, 1, {"perm"}},
    {"Unsqueeze", cvy_onnx_unsqueeze, 1, 2, {"axes"}},
};

bool cvy_onnx_is_standard(const char *domain) {
    return !domain[0] || strcmp(domain, "ai.onnx") == 0;
}

static bool find_row(const OnnxNode *node, OpRow *row) {
    for (int i = 0; cvy_onnx_is_standard(node->domain) && i < CVY_COUNT_OF(rows); i++)
        if (strcmp(rows[i].op, node->op_type) == 0) {
            *row = rows[i];
            return true;
        }
    return cvy_onnx_is_standard(node->domain) && cvy_onnx_arithmetic_row(node->op_type, row);
}

static bool is_needed(const Importer *importer, const OnnxNode *node) {
    for (size_t i = 0; i < node->n_output; i++) {
        const Value *value = cvy_onnx_value(importer, node->output[i]);
        if (value && importer->is_needed[value - importer->values])
            return true;
    }
    return false;
}

static void need(Importer *importer, const char *name) {
    const Value *value = cvy_onnx_value(importer, name);
    if (value)
        importer->is_needed[value - importer->values] = true;
}

void cvy_onnx_mark_needed(Importer *importer, const OnnxGraph *graph) {
    need(importer, graph->output[0]->name);
    for (size_t i = graph->n_node; i-- > 0;)
        if (is_needed(importer, graph->node[i]))
            for (size_t j = 0; j < graph->node[i]->n_input; j++)
                need(importer, graph->node[i]->input[j]);
}

/* All at once, so that the user does not find them one export at a time. */
convoy_status cvy_onnx_check_ops(const Importer *importer, const OnnxGraph *graph) {
    enum { MOST_KINDS = 32, NAMED_KINDS = 6 };
    struct {
        const OnnxNode *first;
        int count;
    } kinds[MOST_KINDS] = {0};
    int kind_count = 0;
    for (size_t i = 0; i < graph->n_node; i++) {
        const OnnxNode *node = graph->node[i];
        if (find_row(node, &(OpRow){0}) || !is_needed(importer, node))
            continue;
        int kind = 0;
        while (kind < kind_count && strcmp(kinds[kind].first->op_type, node->op_type) != 0)
            kind++;
        if (kind < MOST_KINDS && kinds[kind].count++ == 0)
            kinds[kind_count++].first = node;
    }
    char list[480] = "";
    for (int kind = 0; kind < kind_count; kind++) {
        const OnnxNode *node = kinds[kind].first;
        const char *name = node->name[0] ? node->name : node->output[0];
        size_t used = strlen(list), length = strlen(name), shown = kind_count > NAMED_KINDS ? 0 : 48;
        char more[32] = "";
        if (kinds[kind].count > 1)
            snprintf(more, sizeof more, " and %d more", kinds[kind].count - 1);
        snprintf(list + used, sizeof list - used, shown ? "%s%.30s%s%.40s (node '%s'%s)" : "%s%.30s%s%.40s",
                 kind ? ", " : "", node->domain, node->domain[0] ? "." : "", node->op_type,
                 name + (length > shown ? length - shown : 0), more);
    }
    return kind_count ? REFUSE(importer,
                               "has ops that convoy lacks: %s; replace those layers with ones that "
                               "docs/models.md lists, and export it again",
                               list)
                      : CONVOY_OK;
}

static convoy_status check_node(const Importer *importer, const OpRow *row) {
    const OnnxNode *node = importer->node;
    if (node->n_input < row->least_inputs || node->n_input > row->most_inputs)
        return REFUSE(importer, "has %zu inputs, which convoy does not take", node->n_input);
    for (size_t i = 0; i < node->n_input; i++) {
        const Value *input = cvy_onnx_input(importer, i);
        if ((node->input[i][0] || i < row->least_inputs) && (!input || input->kind == VALUE_UNSET))
            return REFUSE(importer, "reads '%.150s', which no node before it makes", node->input[i]);
        if (input && input->tensor.type == STORED_OTHER)
            return REFUSE(importer, "reads '%.150s', whose type or rank convoy lacks", node->input[i]);
    }
    for (size_t i = 0; i < node->n_output; i++) {
        const Value *output = cvy_onnx_value(importer, node->output[i]);
        if (output && output->kind != VALUE_UNSET)
            return REFUSE(importer, "makes '%.150s', which is there already", node->output[i]);
        if (output && i > 0 && row->rule != cvy_onnx_split && importer->is_needed[output - importer->values])
            return REFUSE(importer, "has a further output, '%.150s', which convoy does not compute",
                          node->output[i]);
    }
    for (size_t i = 0; i < node->n_attribute; i++) {
        bool is_known = false;
        for (int j = 0; j < CVY_COUNT_OF(row->attributes); j++)
            is_known |= row->attributes[j] && strcmp(row->attributes[j], node->attribute[i]->name) == 0;
        if (!is_known)
            return REFUSE(importer, "has the attribute %.40s, which convoy lacks", node->attribute[i]->name);
    }
    return CONVOY_OK;
}

static convoy_status import_node(Importer *importer, const OnnxNode *node) {
    OpRow row = {0};
    find_row(node, &row);
    importer->node = node;
    CVY_TRY(check_node(importer, &row));
    Value *out = cvy_onnx_value(importer, node->output[0]);
    CVY_TRY(row.rule(importer, out));
    for (size_t i = 0; i < node->n_output; i++)
        if ((out = cvy_onnx_value(importer, node->output[i])))
            out->maker = node;
    return cvy_onnx_adopt(importer, NULL, 0);
}

convoy_status cvy_onnx_import_nodes(Importer *importer, const OnnxGraph *graph) {
    for (size_t i = 0; i < graph->n_node; i++)
        if (is_needed(importer, graph->node[i]))
            CVY_TRY(import_node(importer, graph->node[i]));
    return CONVOY_OK;
}
