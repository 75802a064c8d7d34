#include "ops/gradients.h"

static Tensor tensor_of(const Backward *backward, TensorId id) {
    return *cvy_graph_tensor(backward->graph, id);
}

TensorId cvy_backward_emit(Backward *backward, Node node, TensorId like) {
    if (like)
        node.operands[ROLE_RESULT] =
            cvy_graph_add_tensor(backward->graph, cvy_tensor_like(cvy_graph_tensor(backward->graph, like)));
    node.layer = backward->layer;
    node.phase = PHASE_BACKWARD;
    cvy_graph_add_node(backward->graph, node);
    return node.operands[ROLE_RESULT];
}

void cvy_backward_contribute(Backward *backward, TensorId tensor, TensorId gradient) {
    TensorId sum = backward->gradients[tensor];
    if (!tensor_of(backward, tensor).needs_gradient)
        return;
    if (sum)
        gradient = cvy_backward_emit(
            backward, (Node){OP_ADD, .operands = {[ROLE_X] = gradient, [ROLE_ADDEND] = sum}}, tensor);
    backward->gradients[tensor] = gradient;
}

/* Emits `node`, which computes a share of the gradient of `tensor`, if that is needed. */
static void contribute_node(Backward *backward, TensorId tensor, Node node) {
    if (tensor_of(backward, tensor).needs_gradient)
        cvy_backward_contribute(backward, tensor, cvy_backward_emit(backward, node, tensor));
}

static TensorId parameter_gradient(Backward *backward, TensorId parameter) {
    Tensor tensor = tensor_of(backward, parameter);
    tensor.region = REGION_GRADIENTS;
    return cvy_graph_add_tensor(backward->graph, tensor);
}

void cvy_gradient_of_copy(Backward *backward, const Node *node, TensorId gradient) {
    TensorId x = node->operands[ROLE_X];
    if (tensor_of(backward, x).dtype == tensor_of(backward, gradient).dtype)
        cvy_backward_contribute(backward, x, gradient);
    else
        contribute_node(backward, x, (Node){OP_MAP, .operands = {[ROLE_X] = gradient}});
}

void cvy_gradient_of_conv(Backward *backward, const Node *node, TensorId gradient) {
    TensorId x = node->operands[ROLE_X], weight = node->operands[ROLE_WEIGHT];
    if (tensor_of(backward, weight).needs_gradient) {
        TensorId target = parameter_gradient(backward, weight);
        cvy_backward_emit(backward,
                          (Node){OP_CONV_WEIGHT_GRAD, .attributes = node->attributes,
                                 .operands = {[ROLE_X] = x, [ROLE_DY] = gradient, [ROLE_TARGET] = target}},
                          0);
    }
    contribute_node(backward, x,
                    (Node){OP_CONV_DATA_GRAD, .attributes = node->attributes,
                           .operands = {[ROLE_X] = gradient, [ROLE_WEIGHT] = weight}});
}

void cvy_gradient_of_max_pool(Backward *backward, const Node *node, TensorId gradient) {
    TensorId result = node->operands[ROLE_RESULT];
    Tensor argmax = cvy_tensor_like(cvy_graph_tensor(backward->graph, result));
    argmax.dtype = DTYPE_U8;
    TensorId indices = cvy_graph_add_tensor(backward->graph, argmax);
    backward->graph->nodes.items[backward->writers[result] - 1].operands[ROLE_ARGMAX] = indices;
    contribute_node(backward, node->operands[ROLE_X],
                    (Node){OP_MAX_POOL_GRAD, .attributes = node->attributes,
                           .operands = {[ROLE_X] = gradient, [ROLE_INDICES] = indices}});
}

void cvy_gradient_of_avg_pool(Backward *backward, const Node *node, TensorId gradient) {
    contribute_node(
        backward, node->operands[ROLE_X],
        (Node){OP_AVG_POOL_GRAD, .attributes = node->attributes, .operands = {[ROLE_X] = gradient}});
}

void cvy_gradient_of_bias(Backward *backward, const Node *node, TensorId gradient) {
    TensorId bias = node->operands[ROLE_WEIGHT];
    if (tensor_of(backward, bias).needs_gradient) {
        TensorId target = parameter_gradient(backward, bias);
        cvy_backward_emit(backward,
                          (Node){OP_BIAS_GRAD, .operands = {[ROLE_X] = gradient, [ROLE_TARGET] = target}}, 0);
    }
    cvy_backward_contribute(backward, node->operands[ROLE_X], gradient);
}

void cvy_gradient_of_loss(Backward *backward, const Node *node, TensorId gradient) {
    (void)gradient;
    Tensor control = cvy_tensor_table(1, CONTROL_COUNT);
    control.region = REGION_CONTROL;
    Node seed = {OP_LOSS_GRAD, .attributes = node->attributes};
    seed.operands[ROLE_X] = node->operands[ROLE_X];
    seed.operands[ROLE_INDICES] = node->operands[ROLE_INDICES];
    seed.operands[ROLE_CONTROL] = cvy_graph_add_tensor(backward->graph, control);
    contribute_node(backward, node->operands[ROLE_X], seed);
}

/* The rule of the affine node covers its moments and finalize nodes too: their gradients have a closed form.
 */
void cvy_gradient_of_batch_norm(Backward *backward, const Node *node, TensorId gradient) {
    Graph *graph = backward->graph;
    Node finalize = graph->nodes.items[backward->writers[node->operands[ROLE_COEF]] - 1];
    TensorId x = node->operands[ROLE_X], moments = finalize.operands[ROLE_X];
    int64_t channels = tensor_of(backward, x).c;
    TensorId sums = cvy_graph_add_tensor(graph, cvy_tensor_table(2, channels));
    TensorId table = cvy_graph_add_tensor(graph, cvy_tensor_table(4, channels));
    TensorId gamma_gradient = parameter_gradient(backward, finalize.operands[ROLE_WEIGHT]);
    TensorId beta_gradient = parameter_gradient(backward, finalize.operands[ROLE_BETA]);

    Node reduce = {
        OP_GRAD_SUMS,
        .operands = {
            [ROLE_X] = gradient, [ROLE_BN_INPUT] = x, [ROLE_BN_MOMENTS] = moments, [ROLE_GRAD_SUMS] = sums}};
    Node finish = {OP_BN_GRAD_FINALIZE, .attributes = finalize.attributes,
                   .operands = {[ROLE_X] = sums,
                                [ROLE_BN_MOMENTS] = moments,
                                [ROLE_WEIGHT] = finalize.operands[ROLE_WEIGHT],
                                [ROLE_RESULT] = table,
                                [ROLE_TARGET] = gamma_gradient,
                                [ROLE_TARGET2] = beta_gradient}};
    cvy_backward_emit(backward, reduce, 0);
    cvy_backward_emit(backward, finish, 0);
    contribute_node(backward, x,
                    (Node){OP_BN_GRAD_APPLY,
                           .operands = {[ROLE_X] = gradient, [ROLE_BN_INPUT] = x, [ROLE_WEIGHT] = table}});
}

void cvy_gradient_of_add(Backward *backward, const Node *node, TensorId gradient) {
    cvy_backward_contribute(backward, node->operands[ROLE_X], gradient);
    cvy_backward_contribute(backward, node->operands[ROLE_ADDEND], gradient);
}

void cvy_gradient_of_relu(Backward *backward, const Node *node, TensorId gradient) {
    contribute_node(backward, node->operands[ROLE_X],
                    (Node){OP_GATE,
                           {.gate = node->stages.activation},
                           .operands = {[ROLE_X] = gradient, [ROLE_GATE] = node->operands[ROLE_RESULT]}});
}

void cvy_gradient_of_concat(Backward *backward, const Node *node, TensorId gradient) {
    Node slice = {OP_SLICE, .operands = {[ROLE_X] = gradient}};
    contribute_node(backward, node->operands[ROLE_X], slice);
    slice.attributes.first_channel = (int32_t)tensor_of(backward, node->operands[ROLE_X]).c;
    contribute_node(backward, node->operands[ROLE_TAIL], slice);
}
