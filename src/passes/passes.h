/* Rewrites that turn a model's forward graph into what one stage runs for one chunk, in the order that they
 * apply. Each changes the graph in place and reports a lack of memory through the graph. */
#pragma once

#include "backend/backend.h"
#include "ir/model.h"
#include "ops/op_table.h"

typedef struct {
    int first_layer, end_layer;
    int chunk_size;
    bool trains; /* ends in the loss; else in the scores */
    bool freeze_body;
    DType image_dtype;
    float mean[3], std[3];
    float label_smoothing;
    bool mixes_samples, weighs_classes;
} StageCut;

/* Copies some layers of the model into the empty `graph`. Tensors that cross its two cuts join the ports. */
void cvy_pass_partition(const convoy_model *model, const StageCut *cut, Graph *graph);
typedef enum { MODE_TRAIN, MODE_EVALUATE, MODE_FROZEN } Mode;

/* Replaces each node by what its row makes of it in this mode; no later pass and no kernel knows the mode.
 * Fails where a trained batch norm would see a single value. */
convoy_status cvy_pass_mode(Graph *graph, const convoy_model *model, Mode mode, convoy_error *err);
void cvy_pass_precision(Graph *graph, DType dtype);
void cvy_pass_autodiff(Graph *graph);
/* Batch norms take their sums over all replicas, in both directions. */
void cvy_pass_sync_norms(Graph *graph, int replicas);
/* Layers below `end_layer` keep only their inputs, and run forward again just before their backward: each by
 * itself, or all as one unit. The one after the other nests them. */
void cvy_pass_recompute(Graph *graph, int end_layer, bool is_one_unit);
/* Gives each filter the back end's stored layout. */
void cvy_pass_filter_layout(Graph *graph, const Backend *backend);
/* Fusion: elementwise nodes join the epilogues of their producers, then the prologues of their readers. */
void cvy_pass_fuse_epilogues(Graph *graph, const Backend *backend);
void cvy_pass_fuse_prologues(Graph *graph, const Backend *backend);
/* Turns concatenations and slices into views, or into copies where the back end wants dense tensors. */
void cvy_pass_layout(Graph *graph, const Backend *backend);
/* Fusion again: a residual sum or batch norm's gradient joins the convolution that reads it first. */
void cvy_pass_fuse_kept_inputs(Graph *graph, const Backend *backend);
/* Where it saves traffic, gates read bits, gated gradients are not stored, and sums join an earlier pass. */
void cvy_pass_lighten(Graph *graph, const Backend *backend);
/* Batch norm's work on its sums joins the node that takes them. */
void cvy_pass_fuse_tables(Graph *graph, const Backend *backend);
/* Moves the weight gradients of the layers from `first_layer` on to a phase of their own, after backward. */
void cvy_pass_split_backward(Graph *graph, int first_layer);

/* Whether all that the node does is add to the gradients of parameters. */
bool cvy_node_is_weight_gradient(const Graph *graph, const Node *node);
bool cvy_backend_accepts(const Backend *backend, const Graph *graph, const Node *node);
int32_t cvy_filter_block(const Backend *backend, int64_t k, int64_t r, int64_t s, int64_t c);
