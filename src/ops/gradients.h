/* What gradient rules build the backward pass with. */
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
/* Emits `node`, which computes a share of the gradient of `tensor`, if that is needed. */
void cvy_backward_derive(Backward *backward, TensorId tensor, Node node);
/* Where a parameter's gradient is summed, or 0 if it is not trained. */
TensorId cvy_backward_target(Backward *backward, TensorId parameter);
