/* Tensors and nodes in execution order, linked by index, with static shapes and no data. */
#pragma once

#include "base/array.h"
#include "base/dtype.h"
#include "ir/node.h"
#include "ir/variable.h"

/* Tensors are numbered from 1, so that a zeroed node has no operands. */
typedef int32_t TensorId;

/* An address is a region's base plus an offset. */
typedef enum {
    /* Bound anew by each instruction. */
    REGION_WORK,  /* lives within one forward or backward run; until offsets are assigned, any temporary */
    REGION_STASH, /* lives from a chunk's forward to its backward */
    REGION_LONG_STASH, /* from its forward to its weight gradients */
    REGION_LATE_STASH, /* from its backward to its weight gradients */
    REGION_INPUT,      /* the four ports, each one message to or from a neighbouring stage */
    REGION_OUTPUT,
    REGION_OUTPUT_GRAD,
    REGION_INPUT_GRAD,
    REGION_IMAGES, /* these three hold the whole batch, and a chunk binds its part */
    REGION_SAMPLES,
    REGION_SCORES,
    /* Fixed for a worker's life. */
    REGION_WEIGHTS, /* slot s of the parameters is REGION_WEIGHTS + s */
    REGION_GRADIENTS = REGION_WEIGHTS + SLOT_GRADIENT,
    REGION_COMPRESSED = REGION_WEIGHTS + SLOT_COUNT,
    REGION_FILTERS,         /* the weights in the feature maps' type, made once a step */
    REGION_RUNNING,         /* batch norm: [2, all channels] running statistics */
    REGION_TRACKED,         /* [3, all channels] moments of this step's chunks */
    REGION_POOLED,          /* [2, all channels] this step's statistics */
    REGION_RUNNING_AVERAGE, /* the moving average of the running statistics */
    REGION_CLASS_WEIGHTS,
    REGION_CONTROL,
    REGION_SUMMARY,
    REGION_STAGING, /* the next step's images and fed sample inputs */
    REGION_COUNT
} Region;

enum { REGION_TRANSIENT_COUNT = REGION_IMAGES, REGION_BOUND_COUNT = REGION_WEIGHTS };
enum { PORT_COUNT = 4, BUFFER_ALIGNMENT = 256 };

/* What a sample has beside its image: a column of 4-byte values in REGION_SAMPLES. Those before the key are
 * fed with the images, and reach the last stage. The key, from which a sample's random masks follow, is a
 * hash of the seed, the step and the sample's position in the global batch; every stage has it. */
typedef enum {
    SAMPLE_LABEL,
    SAMPLE_OTHER_LABEL,
    SAMPLE_OTHER_SHARE,
    SAMPLE_KEY,
    SAMPLE_INPUT_COUNT
} SampleInput;

enum { SAMPLE_FED_COUNT = SAMPLE_KEY, SAMPLE_VALUE_BYTES = 4 };

typedef struct {
    DType dtype;
    int64_t n, h, w, c;
    bool is_batched; /* n is the number of images */
    bool needs_gradient;
    Region region;
    int64_t offset_bytes;
    int64_t pixel_stride; /* 0 for dense */
    int32_t variable;     /* for tensors of the weights, gradients and statistics; or a SampleInput */
    TensorId parent;      /* set where this is a range of another tensor's channels */
    int64_t first_channel;
} Tensor;

/* The last holds the weight gradients of a split backward pass. */
typedef enum { PHASE_FORWARD, PHASE_BACKWARD, PHASE_WEIGHTS, PHASE_COUNT } Phase;

static inline const char *cvy_phase_name(Phase phase) {
    return phase == PHASE_FORWARD ? "forward" : phase == PHASE_BACKWARD ? "backward" : "weight gradients";
}

typedef struct {
    OpId op;
    Stages stages;
    Attributes attributes;
    TensorId operands[ROLE_COUNT];
    int32_t layer;
    Phase phase;
    bool is_recomputed;
    bool gathers;    /* afterwards part r of its result is replaced by that of replica r */
    bool is_removed; /* until cvy_graph_compact */
} Node;

typedef CVY_ARRAY(Node) NodeList;
typedef CVY_ARRAY(TensorId) TensorList;

/* A zeroed graph is empty. Growth never fails on the spot: it sets out_of_memory, which the verifier reports.
 */
typedef struct {
    CVY_ARRAY(Tensor) tensors;
    NodeList nodes;
    TensorList ports[PORT_COUNT];
    bool out_of_memory;
} Graph;

static inline bool cvy_region_is_port(Region region) {
    return region >= REGION_INPUT && region <= REGION_INPUT_GRAD;
}

static inline TensorList *cvy_graph_port(Graph *graph, Region region) {
    return &graph->ports[region - REGION_INPUT];
}

/* Valid until the next tensor is added. */
static inline Tensor *cvy_graph_tensor(const Graph *graph, TensorId id) {
    return &graph->tensors.items[id];
}

/* Of its own elements, as if dense. */
int64_t cvy_tensor_bytes(const Tensor *tensor);
/* A temporary of the same shape and type. */
Tensor cvy_tensor_like(const Tensor *tensor);
/* A per-channel fp32 table, or with one row a flat range. */
Tensor cvy_tensor_table(int64_t rows, int64_t channels);

void cvy_graph_release(Graph *graph);
TensorId cvy_graph_add_tensor(Graph *graph, Tensor tensor);
TensorId cvy_graph_add_sample_input(Graph *graph, SampleInput input, int64_t images);
void cvy_graph_add_node(Graph *graph, Node node);
/* Puts the node ahead of the last one, if that is in its layer and writes `id`, so that it can take the
 * node's result into its epilogue. */
void cvy_graph_add_node_ahead(Graph *graph, Node node, TensorId id);
void cvy_graph_add_to_port(Graph *graph, Region port, TensorId id);
/* Hands over the nodes, for a pass to add them back with others between. The caller frees the items. */
NodeList cvy_graph_take_nodes(Graph *graph);
void cvy_graph_compact(Graph *graph);
/* Removes nodes whose results nothing needs. */
void cvy_graph_prune(Graph *graph);

/* The tensor that owns a view's memory, and the view's first channel in it. */
TensorId cvy_graph_root(const Graph *graph, TensorId id, int64_t *first_channel);
/* A zeroed value for each tensor, which the caller frees; NULL, and out_of_memory set, on failure. */
int32_t *cvy_graph_tensor_map(Graph *graph);
/* Such a map, holding 1 + the index of the node that writes each tensor. */
int32_t *cvy_graph_writers(Graph *graph);
