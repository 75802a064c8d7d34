#include <stdlib.h>

#include "passes/passes.h"

/* Copies all tensors, so that ids stay the model's, and marks those that depend on a trained parameter. */
static void copy_tensors(const convoy_model *model, const StageCut *cut, Graph *graph) {
    for (TensorId id = 1; id < model->graph.tensors.count; id++) {
        Tensor tensor = *cvy_graph_tensor(&model->graph, id);
        if (tensor.is_batched)
            tensor.n = cut->chunk_size;
        if (tensor.region == REGION_IMAGES)
            tensor.dtype = cut->image_dtype;
        if (tensor.region == REGION_WEIGHTS)
            tensor.needs_gradient =
                cut->trains && (!cut->freeze_body || cvy_model_variable(model, tensor.variable)->is_head);
        cvy_graph_add_tensor(graph, tensor);
    }
    for (int64_t i = 0; i < model->graph.nodes.count && !graph->out_of_memory; i++) {
        const TensorId *operands = model->graph.nodes.items[i].operands;
        for (int role = 0; role < ROLE_FIRST_WRITTEN && operands[ROLE_RESULT]; role++)
            cvy_graph_tensor(graph, operands[ROLE_RESULT])->needs_gradient |=
                cvy_graph_tensor(graph, operands[role])->needs_gradient;
    }
}

static Attributes image_normalization(const StageCut *cut) {
    Attributes attributes = {0};
    for (int c = 0; c < 3; c++) {
        attributes.image.scale[c] = cut->image_dtype == DTYPE_U8 ? 1 / (255 * cut->std[c]) : 1;
        attributes.image.shift[c] = cut->image_dtype == DTYPE_U8 ? -cut->mean[c] / cut->std[c] : 0;
    }
    return attributes;
}

static TensorId add_copy(Graph *graph, TensorId x, int layer) {
    TensorId copy = cvy_graph_add_tensor(graph, cvy_tensor_like(cvy_graph_tensor(graph, x)));
    cvy_graph_add_node(graph,
                       (Node){OP_MAP, .operands = {[ROLE_X] = x, [ROLE_RESULT] = copy}, .layer = layer});
    return copy;
}

/* The copy of the scores becomes a cast under 16-bit precision, and fusion removes it otherwise. */
static void add_ending(const convoy_model *model, const StageCut *cut, Graph *graph) {
    TensorId scores = add_copy(graph, model->scores, cut->end_layer - 1);
    if (!cut->trains) {
        cvy_graph_tensor(graph, scores)->region = REGION_SCORES;
        return;
    }
    Tensor summary = cvy_tensor_table(1, SUMMARY_COUNT);
    summary.region = REGION_SUMMARY;
    Node loss = {OP_LOSS, .operands = {[ROLE_X] = scores}, .layer = cut->end_layer - 1};
    loss.attributes.label_smoothing = cut->label_smoothing;
    loss.operands[ROLE_TARGET] = cvy_graph_add_tensor(graph, summary);
    loss.operands[ROLE_INDICES] = cvy_graph_add_sample_input(graph, SAMPLE_LABEL, cut->chunk_size);
    if (cut->mixes_samples) {
        loss.operands[ROLE_OTHER_INDICES] =
            cvy_graph_add_sample_input(graph, SAMPLE_OTHER_LABEL, cut->chunk_size);
        loss.operands[ROLE_OTHER_SHARES] =
            cvy_graph_add_sample_input(graph, SAMPLE_OTHER_SHARE, cut->chunk_size);
    }
    Tensor weights = cvy_tensor_table(1, cvy_graph_tensor(graph, scores)->c);
    weights.region = REGION_CLASS_WEIGHTS;
    if (cut->weighs_classes)
        loss.operands[ROLE_WEIGHT] = cvy_graph_add_tensor(graph, weights);
    cvy_graph_add_node(graph, loss);
}

static void add_ports(const convoy_model *model, const StageCut *cut, Graph *graph,
                      const int32_t *last_reader) {
    for (int64_t i = 0; i < model->graph.nodes.count; i++) {
        const Node *node = &model->graph.nodes.items[i];
        TensorId id = node->operands[ROLE_RESULT];
        bool arrives = id && node->layer < cut->first_layer && last_reader[id] >= cut->first_layer;
        bool leaves = id && node->layer < cut->end_layer && last_reader[id] >= cut->end_layer;
        if (arrives)
            cvy_graph_add_to_port(graph, REGION_INPUT, id);
        if (leaves)
            cvy_graph_add_to_port(graph, REGION_OUTPUT,
                                  arrives ? add_copy(graph, id, cut->end_layer - 1) : id);
    }
}

void cvy_pass_partition(const convoy_model *model, const StageCut *cut, Graph *graph) {
    copy_tensors(model, cut, graph);
    int32_t *last_reader = cvy_graph_tensor_map(graph);
    for (int64_t i = 0; i < model->graph.nodes.count && !graph->out_of_memory; i++) {
        Node node = model->graph.nodes.items[i];
        for (int role = 0; role < ROLE_FIRST_WRITTEN; role++)
            last_reader[node.operands[role]] = node.layer;
        if (node.op == OP_NORMALIZE_IMAGE)
            node.attributes = image_normalization(cut);
        if (node.layer >= cut->first_layer && node.layer < cut->end_layer)
            cvy_graph_add_node(graph, node);
    }
    if (!graph->out_of_memory) {
        add_ports(model, cut, graph, last_reader);
        if (cut->end_layer == cvy_model_layer_count(model))
            add_ending(model, cut, graph);
    }
    free(last_reader);
}
