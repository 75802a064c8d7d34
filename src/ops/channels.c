/* Ops that only rearrange channels. */
#include "ops/gradients.h"

static convoy_status infer_concat(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    const Tensor *tail = cvy_graph_tensor(graph, node->operands[ROLE_TAIL]);
    if (shape->h != tail->h || shape->w != tail->w)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "cannot concat feature maps of %dx%d and %dx%d pixels; make their shapes agree",
                        (int)shape->h, (int)shape->w, (int)tail->h, (int)tail->w);
    shape->c += tail->c;
    return CONVOY_OK;
}

static void derive_concat(Backward *backward, const Node *node, TensorId gradient) {
    Node slice = {OP_SLICE, .operands = {[ROLE_X] = gradient}};
    cvy_backward_derive(backward, node->operands[ROLE_X], slice);
    slice.attributes.slice.first_channel =
        (int32_t)cvy_graph_tensor(backward->graph, node->operands[ROLE_X])->c;
    cvy_backward_derive(backward, node->operands[ROLE_TAIL], slice);
}

static convoy_status infer_slice(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    (void)graph;
    int64_t first = node->attributes.slice.first_channel, count = node->attributes.slice.channels;
    if (first < 0 || count < 1 || first + count > shape->c)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "cannot take %d channels, from channel %d on, out of %d",
                        (int)count, (int)first, (int)shape->c);
    shape->c = count;
    return CONVOY_OK;
}

static TensorId emit_wide(Backward *backward, Node node, TensorId like, int64_t channels) {
    TensorId result = cvy_backward_emit(backward, node, like);
    cvy_graph_tensor(backward->graph, result)->c = channels;
    return result;
}

/* Appends `part`, or else zeros, to `head`, up to channel `end`. */
static TensorId extend(Backward *backward, TensorId x, TensorId head, TensorId part, int64_t end) {
    int64_t covered = head ? cvy_graph_tensor(backward->graph, head)->c : 0;
    if (covered == end)
        return head;
    if (!part)
        part = emit_wide(backward, (Node){OP_ZERO}, x, end - covered);
    return head ? emit_wide(backward, (Node){OP_CONCAT, .operands = {[ROLE_X] = head, [ROLE_TAIL] = part}}, x,
                            end)
                : part;
}

/* The slice of the same tensor, in the same layer, that comes next before or after this one, if their
 * channels come in the same order. */
static const Node *adjoining_slice(const Backward *backward, const Node *slice, int step) {
    const NodeList *nodes = &backward->graph->nodes;
    for (int64_t i = backward->writers[slice->operands[ROLE_RESULT]] - 1 + step; i >= 0 && i < nodes->count;
         i += step) {
        const Node *other = &nodes->items[i], *low = step > 0 ? slice : other,
                   *high = step > 0 ? other : slice;
        if (other->layer != slice->layer || other->phase != PHASE_FORWARD)
            break;
        if (other->op == OP_SLICE && other->operands[ROLE_X] == slice->operands[ROLE_X])
            return low->attributes.slice.first_channel + low->attributes.slice.channels <=
                           high->attributes.slice.first_channel
                       ? other
                       : NULL;
    }
    return NULL;
}

/* The gradients of a split's parts are concatenated, by the first of them; zeros fill any gaps. The mode
 * pass has pruned any part that would get none. */
static void derive_slice(Backward *backward, const Node *node, TensorId gradient) {
    (void)gradient;
    TensorId x = node->operands[ROLE_X], whole = 0;
    if (adjoining_slice(backward, node, -1))
        return;
    for (const Node *next = node; next && !backward->graph->out_of_memory;) {
        Node part = *next;
        int64_t first = part.attributes.slice.first_channel;
        whole = extend(backward, x, whole, 0, first);
        whole = extend(backward, x, whole, backward->gradients[part.operands[ROLE_RESULT]],
                       first + part.attributes.slice.channels);
        next = adjoining_slice(backward, &part, 1);
    }
    cvy_backward_contribute(backward, x,
                            extend(backward, x, whole, 0, cvy_graph_tensor(backward->graph, x)->c));
}

static convoy_status infer_flatten(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    (void)graph, (void)node, (void)err;
    shape->c *= shape->h * shape->w;
    shape->h = shape->w = 1;
    return CONVOY_OK;
}

static convoy_status infer_shuffle(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    (void)graph;
    int groups = node->attributes.transpose.rows;
    if (groups < 1 || shape->c % groups)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "cannot shuffle %d channels in %d groups; use a divisor",
                        (int)shape->c, groups);
    return CONVOY_OK;
}

static void make_transpose(Graph *graph, Node node, bool trains) {
    (void)trains;
    const Tensor *x = cvy_graph_tensor(graph, node.operands[ROLE_X]);
    int32_t rows = node.op == OP_FLATTEN ? (int32_t)(x->h * x->w) : node.attributes.transpose.rows;
    int32_t columns = (int32_t)x->c / (node.op == OP_FLATTEN ? 1 : rows);
    node.op = rows > 1 ? OP_TRANSPOSE : OP_MAP;
    node.attributes.transpose.rows = rows > 1 ? rows : 0;
    node.attributes.transpose.columns = rows > 1 ? columns : 0;
    cvy_graph_add_node(graph, node);
}

static void derive_transpose(Backward *backward, const Node *node, TensorId gradient) {
    Node back = {OP_TRANSPOSE, .operands = {[ROLE_X] = gradient}};
    back.attributes.transpose.rows = node->attributes.transpose.columns;
    back.attributes.transpose.columns = node->attributes.transpose.rows;
    cvy_backward_derive(backward, node->operands[ROLE_X], back);
}

const OpDef cvy_channel_ops[OP_COUNT] = {
    [OP_CONCAT] = {"concat", X_TO_RESULT | HAS(TAIL), .infer = infer_concat, .gradient = derive_concat},
    [OP_SLICE] = {"slice", X_TO_RESULT, .infer = infer_slice, .gradient = derive_slice},
    [OP_FLATTEN] = {"flatten", X_TO_RESULT, .infer = infer_flatten, .set_mode = make_transpose},
    [OP_SHUFFLE] = {"shuffle", X_TO_RESULT, .infer = infer_shuffle, .set_mode = make_transpose},
    [OP_TRANSPOSE] = {"transpose", X_TO_RESULT, .gradient = derive_transpose},
};
