/* The loss and the update. */
#include <string.h>

#include "ops/gradients.h"

static void derive_loss(Backward *backward, const Node *node, TensorId gradient) {
    (void)gradient;
    Tensor control = cvy_tensor_table(1, CONTROL_COUNT);
    control.region = REGION_CONTROL;
    Node seed = {OP_LOSS_GRAD, .attributes = node->attributes};
    memcpy(seed.operands, node->operands, ROLE_FIRST_WRITTEN * sizeof *seed.operands);
    seed.operands[ROLE_CONTROL] = cvy_graph_add_tensor(backward->graph, control);
    cvy_backward_derive(backward, node->operands[ROLE_X], seed);
}

const OpDef cvy_training_ops[OP_COUNT] = {
    [OP_LOSS] = {"loss", X_TO_TARGET | HAS(INDICES), .gradient = derive_loss,
                 .operands = {{ROLE_X, "scores"},
                              {ROLE_INDICES, "labels"},
                              {ROLE_OTHER_INDICES, "other_labels"},
                              {ROLE_OTHER_SHARES, "other_shares"},
                              {ROLE_TARGET, "summary"}}},
    [OP_LOSS_GRAD] = {"loss_grad", X_TO_RESULT | HAS(INDICES) | HAS(CONTROL),
                      .operands = {{ROLE_X, "scores"},
                                   {ROLE_INDICES, "labels"},
                                   {ROLE_OTHER_INDICES, "other_labels"},
                                   {ROLE_OTHER_SHARES, "other_shares"}}},
    [OP_SUM_SQUARES] = {"sum_squares", X_TO_TARGET, .operands = {{ROLE_TARGET, "sum"}}},
    [OP_OPTIMIZER] = {"optimizer", X_TO_TARGET | HAS(CONTROL) | HAS(SUMMARY),
                      .operands = {{ROLE_X, "gradients"}, {ROLE_TARGET, "weights"}}},
};
