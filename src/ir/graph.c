#include "ir/graph.h"

#include <stdlib.h>

int64_t cvy_tensor_bytes(const Tensor *tensor) {
    return tensor->n * tensor->h * tensor->w * tensor->c * cvy_dtype_bytes(tensor->dtype);
}

Tensor cvy_tensor_like(const Tensor *tensor) {
    return (Tensor){tensor->dtype,         tensor->n, tensor->h, tensor->w, tensor->c, tensor->is_batched,
                    tensor->needs_gradient};
}

Tensor cvy_tensor_table(int64_t rows, int64_t channels) {
    return (Tensor){.dtype = DTYPE_F32, .n = 1, .h = 1, .w = rows, .c = channels};
}

void cvy_graph_release(Graph *graph) {
    free(graph->tensors.items);
    free(graph->nodes.items);
    for (int port = 0; port < PORT_COUNT; port++)
        free(graph->ports[port].items);
    *graph = (Graph){0};
}

TensorId cvy_graph_add_tensor(Graph *graph, Tensor tensor) {
    if ((graph->tensors.count > 0 || CVY_PUSH(graph->tensors, (Tensor){0})) &&
        CVY_PUSH(graph->tensors, tensor))
        return (TensorId)graph->tensors.count - 1;
    graph->out_of_memory = true;
    return 0;
}

TensorId cvy_graph_add_sample_input(Graph *graph, SampleInput input, int64_t images) {
    static const DType types[SAMPLE_INPUT_COUNT] = {[SAMPLE_LABEL] = DTYPE_I32,
                                                    [SAMPLE_OTHER_LABEL] = DTYPE_I32,
                                                    [SAMPLE_OTHER_SHARE] = DTYPE_F32,
                                                    [SAMPLE_KEY] = DTYPE_I32};
    return cvy_graph_add_tensor(graph, (Tensor){types[input], images, 1, 1, 1, .is_batched = true,
                                                .region = REGION_SAMPLES, .variable = input});
}

void cvy_graph_add_node(Graph *graph, Node node) {
    if (!CVY_PUSH(graph->nodes, node))
        graph->out_of_memory = true;
}

void cvy_graph_add_node_ahead(Graph *graph, Node node, TensorId id) {
    Node *last = graph->nodes.count ? &graph->nodes.items[graph->nodes.count - 1] : NULL;
    if (last && last->layer == node.layer && last->operands[ROLE_RESULT] == id) {
        Node writer = *last;
        *last = node;
        node = writer;
    }
    cvy_graph_add_node(graph, node);
}

void cvy_graph_add_to_port(Graph *graph, Region port, TensorId id) {
    cvy_graph_tensor(graph, id)->region = port;
    if (!CVY_PUSH(*cvy_graph_port(graph, port), id))
        graph->out_of_memory = true;
}

NodeList cvy_graph_take_nodes(Graph *graph) {
    NodeList nodes = graph->nodes;
    graph->nodes = (NodeList){0};
    return nodes;
}

void cvy_graph_compact(Graph *graph) {
    int64_t kept = 0;
    for (int64_t i = 0; i < graph->nodes.count; i++)
        if (!graph->nodes.items[i].is_removed)
            graph->nodes.items[kept++] = graph->nodes.items[i];
    graph->nodes.count = kept;
}

void cvy_graph_prune(Graph *graph) {
    int32_t *is_read = cvy_graph_tensor_map(graph);
    if (!is_read)
        return;
    for (int64_t i = graph->nodes.count - 1; i >= 0; i--) {
        Node *node = &graph->nodes.items[i];
        bool needed = false;
        for (int role = ROLE_FIRST_WRITTEN; role < ROLE_COUNT; role++) {
            TensorId id = node->operands[role];
            needed |= id && (is_read[id] || cvy_graph_tensor(graph, id)->region != REGION_WORK);
        }
        node->is_removed |= !needed;
        for (int role = 0; role < ROLE_FIRST_WRITTEN && !node->is_removed; role++)
            is_read[node->operands[role]] = true;
    }
    free(is_read);
    cvy_graph_compact(graph);
}

TensorId cvy_graph_root(const Graph *graph, TensorId id, int64_t *first_channel) {
    int64_t channel = 0;
    for (const Tensor *tensor; (tensor = cvy_graph_tensor(graph, id))->parent; id = tensor->parent)
        channel += tensor->first_channel;
    if (first_channel)
        *first_channel = channel;
    return id;
}

int32_t *cvy_graph_tensor_map(Graph *graph) {
    int32_t *map = calloc((size_t)graph->tensors.count + 1, sizeof *map);
    graph->out_of_memory |= !map;
    return map;
}

int32_t *cvy_graph_writers(Graph *graph) {
    int32_t *writers = cvy_graph_tensor_map(graph);
    for (int64_t i = 0; writers && i < graph->nodes.count; i++)
        for (int role = ROLE_FIRST_WRITTEN; role < ROLE_FIRST_STATE; role++)
            if (graph->nodes.items[i].operands[role])
                writers[graph->nodes.items[i].operands[role]] = (int32_t)i + 1;
    return writers;
}
