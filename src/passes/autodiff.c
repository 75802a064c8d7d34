#include <stdlib.h>

#include "ops/gradients.h"
#include "passes/passes.h"

static void receive_output_gradients(Backward *backward) {
    Graph *graph = backward->graph;
    const TensorList *outputs = cvy_graph_port(graph, REGION_OUTPUT);
    for (int64_t i = 0; i < outputs->count; i++) {
        Tensor output = cvy_tensor_like(cvy_graph_tensor(graph, outputs->items[i]));
        if (!output.needs_gradient)
            continue;
        TensorId gradient = cvy_graph_add_tensor(graph, output);
        cvy_graph_add_to_port(graph, REGION_OUTPUT_GRAD, gradient);
        cvy_backward_contribute(backward, outputs->items[i], gradient);
    }
}

/* Fusion removes these copies wherever the gradient can be written straight into the port. */
static void send_input_gradients(Backward *backward) {
    Graph *graph = backward->graph;
    const TensorList *inputs = cvy_graph_port(graph, REGION_INPUT);
    for (int64_t i = 0; i < inputs->count; i++) {
        TensorId input = inputs->items[i], gradient = backward->gradients[input];
        if (!cvy_graph_tensor(graph, input)->needs_gradient)
            continue;
        Node node = {gradient ? OP_MAP : OP_ZERO, .operands = {[ROLE_X] = gradient}};
        cvy_graph_add_to_port(graph, REGION_INPUT_GRAD, cvy_backward_emit(backward, node, input));
    }
}

void cvy_pass_autodiff(Graph *graph) {
    int32_t *writers = cvy_graph_writers(graph);
    Backward backward = {graph, writers, cvy_graph_tensor_map(graph)};
    if (!graph->out_of_memory) {
        receive_output_gradients(&backward);
        for (int64_t i = graph->nodes.count - 1; i >= 0; i--) {
            Node node = graph->nodes.items[i];
            GradientRule *rule = cvy_op_def(node.op)->gradient;
            TensorId result = node.operands[ROLE_RESULT];
            backward.layer = node.layer;
            /* A rule on a node with no result starts the backward pass. */
            if (rule && (!result || backward.gradients[result]))
                rule(&backward, &node, backward.gradients[result]);
        }
        send_input_gradients(&backward);
    }
    free(writers);
    free(backward.gradients);
}
