/* One row for each op, and the questions about nodes that the rows answer. */
#pragma once

#include "base/error.h"
#include "ir/graph.h"
#include "ops/ops.h"

typedef struct Backward Backward;
/* Emits the nodes that carry `gradient`, that of the node's result, to its inputs and parameters. */
typedef void GradientRule(Backward *backward, const Node *node, TensorId gradient);

typedef struct {
    const char *name;
    Features required_roles;
    bool takes_prologue, takes_epilogue;
    bool is_elementwise; /* RESULT may overwrite X */
    bool is_map;         /* back ends see it as OP_MAP */
    GradientRule *gradient;
} OpDef;

const OpDef *cvy_op_def(OpId op);

NodeSpec cvy_node_spec(const Graph *graph, const Node *node);
/* Checks that every node has its operands, and that each temporary is written once, before it is read. */
convoy_status cvy_graph_verify(Graph *graph, const char *after, convoy_error *err);
