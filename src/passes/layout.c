#include <stdlib.h>

#include "passes/passes.h"
#include "passes/uses.h"

bool cvy_backend_accepts(const Backend *backend, const Graph *graph, const Node *node) {
    NodeSpec spec = cvy_node_spec(graph, node);
    return backend->ops->query(backend, &spec).supported;
}

void cvy_pass_filter_layout(Graph *graph, const Backend *backend) {
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        Node *node = &graph->nodes.items[i];
        if (node->op != OP_CONV)
            continue;
        const Tensor *filter = cvy_graph_tensor(graph, node->operands[ROLE_WEIGHT]);
        node->attributes.window.filter_block =
            cvy_filter_block(backend, filter->n, filter->h, filter->w, filter->c);
    }
}

int32_t cvy_filter_block(const Backend *backend, int64_t k, int64_t r, int64_t s, int64_t c) {
    return backend->ops->filter_block(&(TensorSpec){DTYPE_F32, 64, k, r, s, c, c});
}

typedef struct {
    Graph *graph;
    const Backend *backend;
    Uses uses;
} Layout;

static bool is_view_op(const Node *node) {
    return node->op == OP_CONCAT || node->op == OP_SLICE;
}

/* Makes `id` a range of `parent`'s channels, if every node that uses it accepts the stride. */
static void try_view(Layout *pass, TensorId id, TensorId parent, int64_t first_channel) {
    Tensor *tensor = cvy_graph_tensor(pass->graph, id);
    if (tensor->region != REGION_WORK || tensor->parent || cvy_graph_root(pass->graph, parent, NULL) == id)
        return;
    tensor->parent = parent;
    tensor->first_channel = first_channel;
    for (int32_t use = pass->uses.first[id]; use && tensor->parent; use = pass->uses.uses.items[use].next) {
        const Node *node = &pass->graph->nodes.items[pass->uses.uses.items[use].node];
        if (node->op == OP_ZERO ||
            (!is_view_op(node) && !cvy_backend_accepts(pass->backend, pass->graph, node)))
            tensor->parent = 0;
    }
}

/* Parents are settled before their children, so that a child is judged with its final stride. */
static void choose_views(Layout *pass) {
    const NodeList *nodes = &pass->graph->nodes;
    for (int64_t i = nodes->count - 1; i >= 0; i--) {
        const TensorId *operands = nodes->items[i].operands;
        if (nodes->items[i].op != OP_CONCAT)
            continue;
        try_view(pass, operands[ROLE_X], operands[ROLE_RESULT], 0);
        try_view(pass, operands[ROLE_TAIL], operands[ROLE_RESULT],
                 cvy_graph_tensor(pass->graph, operands[ROLE_X])->c);
    }
    for (int64_t i = 0; i < nodes->count; i++) {
        const Node *node = &nodes->items[i];
        if (node->op == OP_SLICE)
            try_view(pass, node->operands[ROLE_RESULT], node->operands[ROLE_X],
                     node->attributes.slice.first_channel);
    }
}

/* Copies between `part` and its channels in `whole`, unless it lies there already. */
static void copy_part(Graph *graph, const Node *node, TensorId part, TensorId whole, int64_t first_channel) {
    const Tensor *tensor = cvy_graph_tensor(graph, part);
    if (tensor->parent == whole && tensor->first_channel == first_channel)
        return;
    Tensor range = cvy_tensor_like(tensor);
    range.parent = whole;
    range.first_channel = first_channel;
    TensorId view = cvy_graph_add_tensor(graph, range);
    Node copy = {OP_MAP, .layer = node->layer, .phase = node->phase, .is_recomputed = node->is_recomputed};
    copy.operands[ROLE_X] = node->op == OP_CONCAT ? part : view;
    copy.operands[ROLE_RESULT] = node->op == OP_CONCAT ? view : part;
    cvy_graph_add_node(graph, copy);
}

void cvy_pass_layout(Graph *graph, const Backend *backend) {
    Layout pass = {graph, backend, cvy_uses_create(graph, ROLE_COUNT)};
    if (!graph->out_of_memory)
        choose_views(&pass);
    cvy_uses_release(&pass.uses);

    NodeList nodes = cvy_graph_take_nodes(graph);
    for (int64_t i = 0; i < nodes.count; i++) {
        const Node *node = &nodes.items[i];
        TensorId x = node->operands[ROLE_X], result = node->operands[ROLE_RESULT];
        if (node->op == OP_CONCAT) {
            copy_part(graph, node, x, result, 0);
            copy_part(graph, node, node->operands[ROLE_TAIL], result, cvy_graph_tensor(graph, x)->c);
        } else if (node->op == OP_SLICE) {
            copy_part(graph, node, result, x, node->attributes.slice.first_channel);
        } else {
            cvy_graph_add_node(graph, *node);
        }
    }
    free(nodes.items);
}
