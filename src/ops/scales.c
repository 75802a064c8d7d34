/* Factors and offsets: for each channel, or for each image and channel. */
#include "ops/gradients.h"

/* A bias or a layer scale becomes a COEF stage, which fuses. On single pixels there is no pass to save. */
static void make_coef(Graph *graph, Node node, bool trains) {
    (void)trains;
    TensorId x = node.operands[ROLE_X];
    Tensor input = *cvy_graph_tensor(graph, x);
    if (node.op != OP_BIAS || input.h * input.w > 1) {
        Node table = {OP_COEF, .layer = node.layer};
        table.operands[node.op == OP_BIAS ? ROLE_BETA : ROLE_WEIGHT] = node.operands[ROLE_WEIGHT];
        node.operands[ROLE_COEF] = table.operands[ROLE_RESULT] =
            cvy_graph_add_tensor(graph, cvy_tensor_table(2, input.c));
        node.operands[ROLE_WEIGHT] = 0;
        node.op = OP_AFFINE;
        cvy_graph_add_node_ahead(graph, table, x);
    }
    cvy_graph_add_node(graph, node);
}

static void derive_offset(Backward *backward, TensorId x, TensorId bias, TensorId gradient) {
    TensorId target = cvy_backward_target(backward, bias);
    if (target)
        cvy_backward_emit(backward,
                          (Node){OP_BIAS_GRAD, .operands = {[ROLE_X] = gradient, [ROLE_TARGET] = target}}, 0);
    cvy_backward_contribute(backward, x, gradient);
}

static void derive_bias(Backward *backward, const Node *node, TensorId gradient) {
    derive_offset(backward, node->operands[ROLE_X], node->operands[ROLE_WEIGHT], gradient);
}

static void derive_affine(Backward *backward, const Node *node, TensorId gradient) {
    TensorId x = node->operands[ROLE_X], coef = node->operands[ROLE_COEF];
    Node table = backward->graph->nodes.items[backward->writers[coef] - 1];
    if (table.op == OP_BN_FINALIZE) {
        cvy_derive_batch_norm(backward, node, gradient);
    } else if (table.operands[ROLE_BETA]) {
        derive_offset(backward, x, table.operands[ROLE_BETA], gradient);
    } else {
        TensorId target = cvy_backward_target(backward, table.operands[ROLE_WEIGHT]);
        if (target)
            cvy_backward_emit(
                backward,
                (Node){OP_SCALE_GRAD,
                       .operands = {[ROLE_X] = x, [ROLE_DY] = gradient, [ROLE_TARGET] = target}},
                0);
        cvy_backward_derive(backward, x,
                            (Node){OP_AFFINE, .operands = {[ROLE_X] = gradient, [ROLE_COEF] = coef}});
    }
}

static convoy_status infer_scale(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    const Tensor *scale = cvy_graph_tensor(graph, node->operands[ROLE_SCALE]);
    if (scale->h * scale->w != 1 || scale->c != shape->c)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "cannot scale %d channels by a feature map of %dx%dx%d; give one pixel with as many channels",
            (int)shape->c, (int)scale->h, (int)scale->w, (int)scale->c);
    return CONVOY_OK;
}

static void derive_scale(Backward *backward, const Node *node, TensorId gradient) {
    TensorId x = node->operands[ROLE_X], scale = node->operands[ROLE_SCALE];
    cvy_backward_derive(backward, scale,
                        (Node){OP_SCALE_GRAD, .operands = {[ROLE_X] = x, [ROLE_DY] = gradient}});
    cvy_backward_derive(backward, x,
                        (Node){OP_SCALE, .operands = {[ROLE_X] = gradient, [ROLE_SCALE] = scale}});
}

const OpDef cvy_scale_ops[OP_COUNT] = {
    [OP_BIAS] = {"bias", X_TO_RESULT | HAS(WEIGHT), .is_elementwise = true, .infer = cvy_same_shape,
                 .set_mode = make_coef, .gradient = derive_bias},
    [OP_BIAS_GRAD] = {"bias_grad", X_TO_TARGET, .operands = {{ROLE_X, "dy"}, {ROLE_TARGET, "gradient"}}},
    [OP_LAYER_SCALE] = {"layer_scale", X_TO_RESULT | HAS(WEIGHT), .infer = cvy_same_shape,
                        .set_mode = make_coef},
    [OP_COEF] = {"coef", HAS(RESULT)},
    [OP_AFFINE] = {"affine", X_TO_RESULT | HAS(COEF), MAP_STAGE, .gradient = derive_affine},
    [OP_SCALE] = {"scale", X_TO_RESULT | HAS(SCALE), MAP_STAGE, .infer = infer_scale,
                  .gradient = derive_scale},
    [OP_SCALE_GRAD] = {"scale_grad", HAS(X) | HAS(DY), .takes_prologue = true,
                       .operands = {{ROLE_TARGET, "gradient"}}},
};
