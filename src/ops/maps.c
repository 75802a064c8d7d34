/* Ops that work element by element. */
#include "ops/gradients.h"

const ActivationDef cvy_activations[ACTIVATION_COUNT] = {
    [ACTIVATION_RELU] = {"relu", .gates_by_result = true},
    [ACTIVATION_SILU] = {"silu"},
    [ACTIVATION_RELU6] = {"relu6", .gates_by_result = true},
    [ACTIVATION_SIGMOID] = {"sigmoid"},
    [ACTIVATION_GELU] = {"gelu"},
    [ACTIVATION_HARD_SIGMOID] = {"hard_sigmoid"},
    [ACTIVATION_HARD_SWISH] = {"hard_swish"},
};

convoy_status cvy_same_shape(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    const Tensor *other = cvy_graph_tensor(graph, node->operands[ROLE_ADDEND]);
    if (node->operands[ROLE_ADDEND] && (shape->h != other->h || shape->w != other->w || shape->c != other->c))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "cannot add feature maps of %dx%dx%d and %dx%dx%d; make their shapes agree",
                        (int)shape->h, (int)shape->w, (int)shape->c, (int)other->h, (int)other->w,
                        (int)other->c);
    return CONVOY_OK;
}

static void derive_copy(Backward *backward, const Node *node, TensorId gradient) {
    TensorId x = node->operands[ROLE_X];
    if (cvy_graph_tensor(backward->graph, x)->dtype == cvy_graph_tensor(backward->graph, gradient)->dtype)
        cvy_backward_contribute(backward, x, gradient);
    else
        cvy_backward_derive(backward, x, (Node){OP_MAP, .operands = {[ROLE_X] = gradient}});
}

static void derive_add(Backward *backward, const Node *node, TensorId gradient) {
    cvy_backward_contribute(backward, node->operands[ROLE_X], gradient);
    cvy_backward_contribute(backward, node->operands[ROLE_ADDEND], gradient);
}

static void derive_activation(Backward *backward, const Node *node, TensorId gradient) {
    Activation activation = node->stages.activation;
    TensorId gate = node->operands[cvy_activations[activation].gates_by_result ? ROLE_RESULT : ROLE_X];
    cvy_backward_derive(
        backward, node->operands[ROLE_X],
        (Node){OP_GATE, {.gate = activation}, .operands = {[ROLE_X] = gradient, [ROLE_GATE] = gate}});
}

static convoy_status infer_dropout(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    float probability = node->attributes.dropout.probability;
    if (!(probability >= 0 && probability < 1))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a dropout of %g is out of range; use 0 or more, and less than 1", probability);
    return cvy_same_shape(graph, node, shape, err);
}

static void key_dropout(Graph *graph, Node node, bool trains) {
    TensorId x = node.operands[ROLE_X], result = node.operands[ROLE_RESULT];
    if (!trains || node.attributes.dropout.probability == 0) {
        cvy_graph_add_node(graph, (Node){OP_MAP, .operands = {[ROLE_X] = x, [ROLE_RESULT] = result}});
        return;
    }
    node.attributes.dropout.site = (uint32_t)result;
    node.operands[ROLE_INDICES] =
        cvy_graph_add_sample_input(graph, SAMPLE_KEY, cvy_graph_tensor(graph, x)->n);
    if (node.attributes.dropout.per_image) { /* its mask is a scale, which fuses */
        Tensor mask = cvy_tensor_like(cvy_graph_tensor(graph, x));
        mask.h = mask.w = 1;
        mask.needs_gradient = false;
        node.operands[ROLE_X] = 0;
        TensorId scale = node.operands[ROLE_RESULT] = cvy_graph_add_tensor(graph, mask);
        cvy_graph_add_node_ahead(graph, node, x);
        node = (Node){OP_SCALE, .operands = {[ROLE_X] = x, [ROLE_SCALE] = scale, [ROLE_RESULT] = result}};
    }
    cvy_graph_add_node(graph, node);
}

static void derive_dropout(Backward *backward, const Node *node, TensorId gradient) {
    Node again = *node;
    again.operands[ROLE_X] = gradient;
    cvy_backward_derive(backward, node->operands[ROLE_X], again);
}

const OpDef cvy_map_ops[OP_COUNT] = {
    [OP_MAP] = {"map", HAS(X), MAP_STAGE, .gradient = derive_copy},
    [OP_ADD] = {"add", X_TO_RESULT | HAS(ADDEND), MAP_STAGE, .infer = cvy_same_shape, .gradient = derive_add},
    [OP_ACTIVATE] = {"activate", X_TO_RESULT, MAP_STAGE, .infer = cvy_same_shape,
                     .gradient = derive_activation},
    [OP_GATE] = {"gate", X_TO_RESULT | HAS(GATE), MAP_STAGE},
    [OP_DROPOUT] = {"dropout", HAS(RESULT), .is_elementwise = true, .infer = infer_dropout,
                    .set_mode = key_dropout, .gradient = derive_dropout,
                    .operands = {{ROLE_INDICES, "keys"}}},
    [OP_NORMALIZE_IMAGE] = {"normalize_image", X_TO_RESULT},
    [OP_ZERO] = {"zero", HAS(RESULT)},
};
