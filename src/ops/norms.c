/* Batch normalization, in the pieces that fuse with its neighbours, and layer normalization. */
#include "ops/gradients.h"

static TensorId add_statistics(Graph *graph, Region region, int64_t rows, const Tensor *gamma) {
    Tensor table = cvy_tensor_table(rows, gamma->c);
    table.region = region;
    table.variable = gamma->variable + (VARIABLE_RUNNING_MEAN - VARIABLE_BN_SCALE);
    return cvy_graph_add_tensor(graph, table);
}

/* A trained one takes and tracks its input's moments; any other reads the running statistics. */
static void split_batch_norm(Graph *graph, Node node, bool trains) {
    TensorId x = node.operands[ROLE_X], result = node.operands[ROLE_RESULT];
    Tensor input = *cvy_graph_tensor(graph, x), gamma = *cvy_graph_tensor(graph, node.operands[ROLE_WEIGHT]);
    TensorId moments = trains ? cvy_graph_add_tensor(graph, cvy_tensor_table(2, gamma.c))
                              : add_statistics(graph, REGION_RUNNING, 2, &gamma);
    TensorId coef = cvy_graph_add_tensor(graph, cvy_tensor_table(2, gamma.c));
    if (trains) {
        TensorId tracked = add_statistics(graph, REGION_TRACKED, 3, &gamma);
        node.attributes.norm.count = (float)(input.n * input.h * input.w);
        cvy_graph_add_node(graph, (Node){OP_MOMENTS, .operands = {[ROLE_X] = x, [ROLE_MOMENTS] = moments}});
        cvy_graph_add_node(graph, (Node){OP_BN_TRACK, .attributes = node.attributes,
                                         .operands = {[ROLE_X] = moments, [ROLE_TARGET] = tracked}});
    }
    node.op = OP_BN_FINALIZE;
    node.operands[ROLE_X] = moments;
    node.operands[ROLE_RESULT] = coef;
    cvy_graph_add_node(graph, node);
    cvy_graph_add_node(
        graph, (Node){OP_AFFINE, .operands = {[ROLE_X] = x, [ROLE_COEF] = coef, [ROLE_RESULT] = result}});
}

/* For the affine step. It covers the moments and finalize nodes too: their gradients have a closed form. */
void cvy_derive_batch_norm(Backward *backward, const Node *node, TensorId gradient) {
    Graph *graph = backward->graph;
    Node finalize = graph->nodes.items[backward->writers[node->operands[ROLE_COEF]] - 1];
    TensorId x = node->operands[ROLE_X], moments = finalize.operands[ROLE_X];
    int64_t channels = cvy_graph_tensor(backward->graph, x)->c;
    TensorId sums = cvy_graph_add_tensor(graph, cvy_tensor_table(2, channels));
    TensorId table = cvy_graph_add_tensor(graph, cvy_tensor_table(4, channels));
    TensorId gamma_gradient = cvy_backward_target(backward, finalize.operands[ROLE_WEIGHT]);
    TensorId beta_gradient = cvy_backward_target(backward, finalize.operands[ROLE_BETA]);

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
    cvy_backward_derive(
        backward, x,
        (Node){OP_BN_GRAD_APPLY,
               .operands = {[ROLE_X] = gradient, [ROLE_BN_INPUT] = x, [ROLE_WEIGHT] = table}});
}

static void derive_layer_norm(Backward *backward, const Node *node, TensorId gradient) {
    TensorId x = node->operands[ROLE_X];
    Node all = {
        OP_LAYER_NORM_GRAD, .attributes = node->attributes,
        .operands = {[ROLE_X] = x, [ROLE_DY] = gradient, [ROLE_WEIGHT] = node->operands[ROLE_WEIGHT]}};
    all.operands[ROLE_TARGET] = cvy_backward_target(backward, node->operands[ROLE_WEIGHT]);
    all.operands[ROLE_TARGET2] = cvy_backward_target(backward, node->operands[ROLE_BETA]);
    cvy_backward_contribute(backward, x, cvy_backward_emit(backward, all, x));
}

static convoy_status infer_norm(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    float epsilon = node->attributes.norm.epsilon;
    if (!(epsilon > 0 && epsilon <= 1))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "an epsilon of %g is out of range; use more than 0, and at most 1", epsilon);
    return cvy_same_shape(graph, node, shape, err);
}

const OpDef cvy_norm_ops[OP_COUNT] = {
    [OP_BATCH_NORM] = {"batch_norm", X_TO_RESULT | HAS(WEIGHT) | HAS(BETA), .infer = infer_norm,
                       .set_mode = split_batch_norm},
    [OP_MOMENTS] = {"moments", HAS(X) | HAS(MOMENTS), MAP_STAGE},
    [OP_BN_TRACK] = {"bn_track", X_TO_TARGET, .operands = {{ROLE_X, "moments"}, {ROLE_TARGET, "tracked"}}},
    [OP_BN_FINALIZE] = {"bn_finalize", X_TO_RESULT | HAS(WEIGHT) | HAS(BETA),
                        .operands = {{ROLE_X, "moments"}, {ROLE_WEIGHT, "gamma"}, {ROLE_RESULT, "coef"}}},
    [OP_GRAD_SUMS] = {"grad_sums", HAS(X) | HAS(BN_INPUT) | HAS(BN_MOMENTS) | HAS(GRAD_SUMS), MAP_STAGE},
    [OP_BN_GRAD_FINALIZE] = {"bn_grad_finalize",
                             X_TO_RESULT | HAS(BN_MOMENTS) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
                             .operands = {{ROLE_X, "grad_sums"},
                                          {ROLE_WEIGHT, "gamma"},
                                          {ROLE_TARGET, "gamma_gradient"},
                                          {ROLE_TARGET2, "beta_gradient"}}},
    [OP_BN_GRAD_APPLY] = {"bn_grad_apply", X_TO_RESULT | HAS(BN_INPUT) | HAS(WEIGHT), .takes_epilogue = true,
                          .is_elementwise = true, .operands = {{ROLE_X, "dy"}, {ROLE_WEIGHT, "table"}}},
    [OP_LAYER_NORM] = {"layer_norm", X_TO_RESULT | HAS(WEIGHT) | HAS(BETA), .infer = infer_norm,
                       .gradient = derive_layer_norm, .operands = {{ROLE_WEIGHT, "gamma"}}},
    [OP_LAYER_NORM_GRAD] = {"layer_norm_grad",
                            X_TO_RESULT | HAS(DY) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
                            .operands = {{ROLE_WEIGHT, "gamma"},
                                         {ROLE_TARGET, "gamma_gradient"},
                                         {ROLE_TARGET2, "beta_gradient"}}},
    [OP_BN_MERGE] = {"bn_merge", X_TO_RESULT},
    [OP_BN_POOL] = {"bn_pool", X_TO_RESULT, .operands = {{ROLE_X, "tracked"}}},
    [OP_BN_COMMIT] = {"bn_commit", X_TO_TARGET | HAS(SUMMARY), .operands = {{ROLE_TARGET, "running"}}},
};
