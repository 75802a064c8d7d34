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

const OpDef cvy_channel_ops[OP_COUNT] = {
    [OP_CONCAT] = {"concat", X_TO_RESULT | HAS(TAIL), .infer = infer_concat, .gradient = derive_concat},
    [OP_SLICE] = {"slice", X_TO_RESULT},
};
