/* One row for each op, in the file of its family, and the questions about nodes that the rows answer. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "ir/model.h"
#include "ops/ops.h"

/* Turns `shape` from that of X into that of the result, and checks the node's settings. */
typedef convoy_status ShapeRule(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err);
/* Appends what stands for a model's node while it is trained, or else while it is evaluated or frozen. */
typedef void ModeRule(Graph *graph, Node node, bool trains);
typedef struct Backward Backward;
/* Emits the nodes that carry `gradient`, that of the node's result, to its inputs and parameters. */
typedef void GradientRule(Backward *backward, const Node *node, TensorId gradient);

typedef struct {
    const char *name;
    Features required;
    bool takes_prologue, takes_epilogue;
    bool is_elementwise; /* RESULT may overwrite X */
    bool is_map;         /* back ends see it as OP_MAP */
    ShapeRule *infer;    /* of the ops that a model may hold */
    ModeRule *set_mode;  /* NULL: the node stays */
    GradientRule *gradient;
    int64_t (*flops)(const NodeSpec *spec); /* NULL where moving the operands is all that counts */
    struct {
        Role role;
        const char *name;
    } operands[5]; /* where the role's own name says too little */
    void (*describe)(const NodeSpec *spec, char *text, size_t capacity); /* the attributes */
} OpDef;

#define MAP_STAGE .takes_epilogue = true, .is_elementwise = true, .is_map = true

/* By OpId; each family fills its own rows. */
extern const OpDef cvy_map_ops[OP_COUNT], cvy_window_ops[OP_COUNT], cvy_norm_ops[OP_COUNT],
    cvy_scale_ops[OP_COUNT], cvy_channel_ops[OP_COUNT], cvy_training_ops[OP_COUNT];
ShapeRule cvy_same_shape;
GradientRule cvy_derive_batch_norm;

typedef struct {
    const char *name;
    bool gates_by_result; /* its derivative can be told from its output, so the input need not be kept */
} ActivationDef;

extern const ActivationDef cvy_activations[ACTIVATION_COUNT];

const OpDef *cvy_op_def(OpId op);

NodeSpec cvy_node_spec(const Graph *graph, const Node *node);
/* Checks that every node has its operands, and that each temporary is written once, before it is read. */
convoy_status cvy_graph_verify(Graph *graph, const char *after, convoy_error *err);
/* A line for each node, under the names of the model's layers and variables. */
void cvy_graph_print(const Graph *graph, const convoy_model *model, FILE *stream);
