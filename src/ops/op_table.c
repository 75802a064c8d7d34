#include "ops/op_table.h"

#include <stdlib.h>

#include "ops/gradients.h"

#define X ROLE_BIT(ROLE_X)
#define X_TO_RESULT (X | ROLE_BIT(ROLE_RESULT))
#define X_TO_TARGET (X | ROLE_BIT(ROLE_TARGET))
#define WITH(role) ROLE_BIT(ROLE_##role)
#define MAP_STAGE .takes_epilogue = true, .is_elementwise = true, .is_map = true

static const OpDef op_table[OP_COUNT] = {
    [OP_MAP] = {"map", X, MAP_STAGE, .gradient = cvy_gradient_of_copy},
    [OP_NORMALIZE_IMAGE] = {"normalize_image", X_TO_RESULT},
    [OP_CONV] = {"conv", X_TO_RESULT | WITH(WEIGHT), .takes_prologue = true, .takes_epilogue = true,
                 .gradient = cvy_gradient_of_conv},
    [OP_CONV_DATA_GRAD] = {"conv_data_grad", X_TO_RESULT | WITH(WEIGHT), .takes_epilogue = true},
    [OP_CONV_WEIGHT_GRAD] = {"conv_weight_grad", X_TO_TARGET | WITH(DY), .takes_prologue = true},
    [OP_MAX_POOL] = {"max_pool", X_TO_RESULT, .takes_prologue = true, .gradient = cvy_gradient_of_max_pool},
    [OP_MAX_POOL_GRAD] = {"max_pool_grad", X_TO_RESULT | WITH(INDICES), .takes_epilogue = true},
    [OP_AVG_POOL] = {"avg_pool", X_TO_RESULT, .takes_prologue = true, .takes_epilogue = true,
                     .gradient = cvy_gradient_of_avg_pool},
    [OP_AVG_POOL_GRAD] = {"avg_pool_grad", X_TO_RESULT, .takes_epilogue = true},
    [OP_BIAS] = {"bias", X_TO_RESULT | WITH(WEIGHT), .is_elementwise = true,
                 .gradient = cvy_gradient_of_bias},
    [OP_BIAS_GRAD] = {"bias_grad", X_TO_TARGET},
    [OP_BN_FINALIZE] = {"bn_finalize", X_TO_RESULT | WITH(WEIGHT) | WITH(BETA)},
    [OP_BN_TRACK] = {"bn_track", X_TO_TARGET},
    [OP_BN_GRAD_FINALIZE] = {"bn_grad_finalize",
                             X_TO_RESULT | WITH(BN_MOMENTS) | WITH(WEIGHT) | WITH(TARGET) | WITH(TARGET2)},
    [OP_BN_GRAD_APPLY] = {"bn_grad_apply", X_TO_RESULT | WITH(BN_INPUT) | WITH(WEIGHT),
                          .is_elementwise = true},
    [OP_BN_POOL] = {"bn_pool", X_TO_RESULT},
    [OP_BN_COMMIT] = {"bn_commit", X_TO_TARGET | WITH(SUMMARY)},
    [OP_LOSS] = {"loss", X_TO_TARGET | WITH(INDICES), .gradient = cvy_gradient_of_loss},
    [OP_LOSS_GRAD] = {"loss_grad", X_TO_RESULT | WITH(INDICES) | WITH(CONTROL)},
    [OP_ZERO] = {"zero", WITH(RESULT)},
    [OP_SUM_SQUARES] = {"sum_squares", X_TO_TARGET},
    [OP_OPTIMIZER] = {"optimizer", X_TO_TARGET | WITH(CONTROL) | WITH(SUMMARY)},
    [OP_AFFINE] = {"affine", X_TO_RESULT | WITH(COEF), MAP_STAGE, .gradient = cvy_gradient_of_batch_norm},
    [OP_ADD] = {"add", X_TO_RESULT | WITH(ADDEND), MAP_STAGE, .gradient = cvy_gradient_of_add},
    [OP_ACTIVATE] = {"relu", X_TO_RESULT, MAP_STAGE, .gradient = cvy_gradient_of_relu},
    [OP_GATE] = {"relu_grad", X_TO_RESULT | WITH(GATE), MAP_STAGE},
    [OP_MOMENTS] = {"moments", X | WITH(MOMENTS), MAP_STAGE},
    [OP_GRAD_SUMS] = {"grad_sums", X | WITH(BN_INPUT) | WITH(BN_MOMENTS) | WITH(GRAD_SUMS), MAP_STAGE},
    [OP_CONCAT] = {"concat", X_TO_RESULT | WITH(TAIL), .gradient = cvy_gradient_of_concat},
    [OP_SLICE] = {"slice", X_TO_RESULT},
};

const OpDef *cvy_op_def(OpId op) {
    return &op_table[op];
}

const char *cvy_op_name(OpId op) {
    return op_table[op].name;
}

static const char *find_flaw(const Graph *graph, const Node *node, int32_t position, const int32_t *writers) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        TensorId id = node->operands[role];
        if (!id && op_table[node->op].required_roles & ROLE_BIT(role))
            return "lacks an operand";
        const Tensor *tensor = cvy_graph_tensor(graph, id);
        if (!id || tensor->region != REGION_WORK)
            continue;
        /* A view, and a tensor made of views, is written through its relatives. */
        if (role < ROLE_FIRST_WRITTEN && writers[id] >= position)
            return "reads a tensor before it is written";
        if (role >= ROLE_FIRST_WRITTEN && writers[id] != position)
            return "writes a tensor that another node writes";
    }
    return NULL;
}

convoy_status cvy_graph_verify(Graph *graph, const char *after, convoy_error *err) {
    int32_t *writers = cvy_graph_writers(graph);
    convoy_status status = graph->out_of_memory ? CVY_OUT_OF_MEMORY(err) : CONVOY_OK;
    for (int32_t i = 0; status == CONVOY_OK && i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        const char *flaw = find_flaw(graph, node, i + 1, writers);
        if (flaw)
            status = CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "after %s, node %d (%s) %s; please report this",
                              after, i, cvy_op_name(node->op), flaw);
    }
    free(writers);
    return status;
}
