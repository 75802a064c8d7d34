#include "passes/passes.h"

/* Only feature maps change type. Weights, statistics and the scores that the loss reads stay fp32, and
 * gradients follow their tensors. */
void cvy_pass_precision(Graph *graph, DType dtype) {
    for (TensorId id = 1; id < graph->tensors.count; id++) {
        Tensor *tensor = cvy_graph_tensor(graph, id);
        if (tensor->is_batched && (int)tensor->region < REGION_TRANSIENT_COUNT)
            tensor->dtype = dtype;
    }
    for (int64_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i].op == OP_LOSS)
            cvy_graph_tensor(graph, graph->nodes.items[i].operands[ROLE_X])->dtype = DTYPE_F32;
}
