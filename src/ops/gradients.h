/* The gradient rules of the primitive ops. */
#pragma once

#include "ops/op_table.h"

/* The backward half of a graph under construction. The maps cover the forward tensors. */
struct Backward {
    Graph *graph;
    const int32_t *writers;
    TensorId *gradients; /* the sum so far, or 0 */
    int32_t layer;
};

/* Appends a node to the backward phase of the current layer. With `like`, it gets a new result of that shape.
 */
TensorId cvy_backward_emit(Backward *backward, Node node, TensorId like);
/* Adds `gradient` to that of `tensor`. */
void cvy_backward_contribute(Backward *backward, TensorId tensor, TensorId gradient);

GradientRule cvy_gradient_of_copy, cvy_gradient_of_conv, cvy_gradient_of_max_pool, cvy_gradient_of_avg_pool,
    cvy_gradient_of_bias, cvy_gradient_of_loss, cvy_gradient_of_batch_norm, cvy_gradient_of_add,
    cvy_gradient_of_relu, cvy_gradient_of_concat;
