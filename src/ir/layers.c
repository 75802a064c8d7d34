#include "ir/layers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An Inception module stays whole. Longer stretches with no narrow place, as in a dense block, are divided.
 */
enum { MOST_CONVOLUTIONS = 10 };

/* The place before a node, and what a cut there would have to carry. */
typedef struct {
    int64_t node, maps, bytes;
    bool is_cut;
} Gap;

/* One for each node. A table that crosses counts as more feature maps than any graph has. */
static void measure_gaps(Graph *graph, Gap *gaps) {
    int32_t *writers = cvy_graph_writers(graph);
    for (int64_t i = graph->nodes.count - 1; writers && i >= 0; i--)
        for (int role = 0; role < ROLE_FIRST_WRITTEN; role++) {
            TensorId id = graph->nodes.items[i].operands[role];
            if (!writers[id])
                continue;
            const Tensor *tensor = cvy_graph_tensor(graph, id);
            int64_t maps = tensor->is_batched ? 1 : INT32_MAX;
            gaps[writers[id]].maps += maps, gaps[i + 1].maps -= maps;
            gaps[writers[id]].bytes += cvy_tensor_bytes(tensor),
                gaps[i + 1].bytes -= cvy_tensor_bytes(tensor);
            writers[id] = 0; /* this was its last reader */
        }
    for (int64_t i = 1; i < graph->nodes.count; i++)
        gaps[i] = (Gap){i, gaps[i].maps + gaps[i - 1].maps, gaps[i].bytes + gaps[i - 1].bytes};
    free(writers);
}

/* Keeps the narrowest gap between each two convolutions, and of equals the last, so that a normalization and
 * an activation stay with the convolution that they can be fused into. Returns their number. */
static int64_t keep_narrowest(const Graph *graph, Gap *gaps) {
    int64_t count = 0;
    Gap best = {0};
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        if (best.maps && (gaps[i].maps != best.maps ? gaps[i].maps < best.maps : gaps[i].bytes <= best.bytes))
            best = gaps[i];
        if (graph->nodes.items[i].op != OP_CONV)
            continue;
        if (best.maps)
            gaps[count++] = best;
        best = (Gap){i + 1, INT64_MAX};
    }
    return count;
}

/* Cuts where a single feature map crosses, and within a long stretch where the fewest do. */
static void choose_cuts(Gap *gaps, int64_t count) {
    for (int64_t begin = 0, i = 0; i < count; i++) {
        int64_t cut = i;
        if (gaps[i].maps > 1 && i - begin + 1 < MOST_CONVOLUTIONS)
            continue;
        for (int64_t other = i; other > (begin + i) / 2; other--)
            cut = gaps[other].maps < gaps[cut].maps ? other : cut;
        gaps[cut].is_cut = gaps[cut].maps < INT32_MAX;
        begin = cut + 1;
    }
}

/* A layer is named after its first variable. */
static void renumber(convoy_model *model, const Gap *gaps, int64_t count) {
    Graph *graph = &model->graph;
    int layer = 0;
    model->layers.count = 0;
    for (int64_t i = 0, next = 0; i < graph->nodes.count; i++) {
        Node *node = &graph->nodes.items[i];
        if (next < count && gaps[next].node == i)
            layer += gaps[next++].is_cut;
        node->layer = layer;
        for (int role = 0; role < ROLE_FIRST_WRITTEN; role++) {
            const Tensor *tensor = cvy_graph_tensor(graph, node->operands[role]);
            if (tensor->region == REGION_WEIGHTS)
                model->variables.items[tensor->variable].layer = layer;
        }
    }
    for (Variable *variable = model->variables.items;
         variable < model->variables.items + model->variables.count; variable++) {
        if (!cvy_variable_is_parameter(variable))
            variable->layer = variable[-1].layer;
        if (variable->layer < model->layers.count)
            continue;
        LayerName name;
        const char *suffix = strrchr(variable->name, '.');
        snprintf(name.text, sizeof name.text, "%.*s",
                 suffix ? (int)(suffix - variable->name) : NAME_CAPACITY - 1, variable->name);
        graph->out_of_memory |= !CVY_PUSH(model->layers, name);
    }
}

void cvy_model_find_layers(convoy_model *model) {
    if (model->layers.count > 1)
        return;
    Gap *gaps = calloc((size_t)model->graph.nodes.count + 1, sizeof *gaps);
    model->graph.out_of_memory |= !gaps;
    if (!gaps)
        return;
    measure_gaps(&model->graph, gaps);
    int64_t count = keep_narrowest(&model->graph, gaps);
    choose_cuts(gaps, count);
    if (count > 0)
        renumber(model, gaps, count);
    free(gaps);
}
