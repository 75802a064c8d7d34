#include "ops/gradients.h"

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
    if (!cvy_graph_tensor(backward->graph, tensor)->needs_gradient)
        return;
    if (sum)
        gradient = cvy_backward_emit(
            backward, (Node){OP_ADD, .operands = {[ROLE_X] = gradient, [ROLE_ADDEND] = sum}}, tensor);
    backward->gradients[tensor] = gradient;
}

void cvy_backward_derive(Backward *backward, TensorId tensor, Node node) {
    if (cvy_graph_tensor(backward->graph, tensor)->needs_gradient)
        cvy_backward_contribute(backward, tensor, cvy_backward_emit(backward, node, tensor));
}

TensorId cvy_backward_target(Backward *backward, TensorId parameter) {
    Tensor tensor = *cvy_graph_tensor(backward->graph, parameter);
    tensor.region = REGION_GRADIENTS;
    return tensor.needs_gradient ? cvy_graph_add_tensor(backward->graph, tensor) : 0;
}
