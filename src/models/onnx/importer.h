/* The import walks the nodes once, in order, giving each name in the graph a value. A node whose inputs are
 * all constants is computed; any other becomes calls of the model builder, at once or, where it may be a part
 * of a larger op, when its result is first needed as a feature map. */
#pragma once

#include "convoy/model.h"
#include "models/onnx/messages.h"

enum { MAX_FACTORS = 12, PROBE_COUNT = 26, MAX_INTS = 64 };

/* Which element of an NCHW batch each element of a value is: counting through the value, the factors are the
 * digits. Reshaping changes nothing here, and transposing reorders them. */
typedef struct {
    int count;
    struct {
        int64_t size, stride;
    } factors[MAX_FACTORS];
} ElementOrder;

typedef enum {
    VALUE_UNSET,
    VALUE_CONSTANT,
    VALUE_MAP,
    /* The rest wait for a node that can use them. */
    VALUE_FORMULA,       /* a function of each element of the map */
    VALUE_PADDED,        /* for a convolution or pool */
    VALUE_EXPANDED,      /* `source`, repeated for a product */
    VALUE_SEQUENCE,      /* `source`, split along `axis` by `operand` */
    VALUE_PROBABILITIES, /* softmax, for the graph's output */
    /* The stages of a layer norm along `axis`. */
    VALUE_MEAN,
    VALUE_CENTERED,
    VALUE_SQUARED,
    VALUE_VARIANCE,
    VALUE_DEVIATION,
    VALUE_NORMALIZED,
    VALUE_SCALED /* by `operand` */
} ValueKind;

typedef struct Value Value;
struct Value {
    ValueKind kind;
    StoredTensor tensor; /* the shape of any value; a constant's data, and the name of its initializer */
    bool is_integer;
    const Value *origin; /* the initializer that a constant is a view of */
    bool is_taken;       /* an initializer that has become a variable */
    const OnnxNode *maker;
    convoy_tensor map;
    ElementOrder order;
    int axis;
    Value *source, *operand;
    double number; /* a layer norm's epsilon; what padding is filled with */
    union {
        double samples[PROBE_COUNT];
        int64_t pads[4]; /* top, left, bottom, right */
    };
};

typedef struct {
    TensorFile *file;
    convoy_model *model;
    const convoy_logger *logger;
    convoy_error *err;
    int image_size; /* for an input whose size is free; 0 for the usual */
    int64_t opset, batch;
    int64_t elements_left; /* that may still be computed */
    const char **names;    /* sorted */
    size_t name_count;
    Value *values;   /* one for each name */
    bool *is_needed; /* likewise */
    const OnnxNode *node;
    convoy_tensor last_product; /* of a linear layer */
    CVY_ARRAY(bool) is_unnamed; /* for each variable: whether it is no initializer of its own */
    double norm_momentum;       /* 0 until a batch norm is met */
    bool has_free_size, has_folded_norms, has_mixed_momenta;
} Importer;

/* `out` is the node's first output, and starts zeroed. */
typedef convoy_status NodeRule(Importer *importer, Value *out);

typedef struct {
    const char *op;
    NodeRule *rule;
    size_t least_inputs, most_inputs;
    const char *attributes[8]; /* any other is refused */
} OpRow;

/* values.c */

/* Names the file and the node. */
void cvy_onnx_complain(const Importer *importer, const char *format, ...) CVY_PRINTF(2);
#define REFUSE(importer, ...) (cvy_onnx_complain(importer, __VA_ARGS__), CONVOY_ERROR_INPUT)

convoy_status cvy_onnx_list_values(Importer *importer, const OnnxGraph *graph);
/* NULL for an empty or unknown name. */
Value *cvy_onnx_value(const Importer *importer, const char *name);
/* NULL for an optional input that is left out. */
Value *cvy_onnx_input(const Importer *importer, size_t index);
/* Likewise, but refuses one that is no constant. */
convoy_status cvy_onnx_constant(const Importer *importer, size_t index, Value **out);
bool cvy_onnx_is(const Importer *importer, const char *op);
const OnnxAttribute *cvy_onnx_attribute(const Importer *importer, const char *name);
int64_t cvy_onnx_integer(const Importer *importer, const char *name, int64_t fallback);
double cvy_onnx_number(const Importer *importer, const char *name, double fallback);
const char *cvy_onnx_text(const Importer *importer, const char *name, const char *fallback);

typedef struct {
    int count; /* -1 where the node gives none */
    int64_t items[MAX_INTS];
} Ints;

/* Later versions of many ops take as an input what was an attribute; NO_INPUT for those that did not. */
#define NO_INPUT SIZE_MAX
convoy_status cvy_onnx_ints(const Importer *importer, const char *name, size_t input, Ints *out);
convoy_status cvy_onnx_list(const Importer *importer, const Value *constant, Ints *out);
/* Turns an axis that may count from the end into one below `rank`. */
convoy_status cvy_onnx_axis(const Importer *importer, int64_t given, int rank, int *axis);
/* A bit for each of the node's `axes`; 0 where it gives none. */
convoy_status cvy_onnx_axes(const Importer *importer, size_t input, int rank, unsigned *axes);
convoy_status cvy_onnx_spend(Importer *importer, int64_t elements);
/* Makes `out`, which has its shape, a constant with room for its elements. */
convoy_status cvy_onnx_compute(Importer *importer, Value *out, double **elements);

/* nodes.c */

bool cvy_onnx_is_standard(const char *domain);
/* Only what leads to the first output is looked at. */
void cvy_onnx_mark_needed(Importer *importer, const OnnxGraph *graph);
convoy_status cvy_onnx_check_ops(const Importer *importer, const OnnxGraph *graph);
convoy_status cvy_onnx_import_nodes(Importer *importer, const OnnxGraph *graph);

/* layout.c */

/* A feature map as ONNX would have it: [N, C, H, W]. */
Value cvy_onnx_nchw(const Importer *importer, convoy_tensor map);
/* A map in the place of `like`, whose channels lie along `axis`. */
Value cvy_onnx_like(const Importer *importer, const Value *like, int axis, convoy_tensor map);
bool cvy_onnx_has_channels_at(const Importer *importer, const Value *value, int axis);
/* -1 where there is none. */
int cvy_onnx_channel_axis(const Importer *importer, const Value *value);
/* Makes `value` a VALUE_MAP whose channels lie along `axis`, adding the activation, flattening or shuffle
 * that this takes. */
convoy_status cvy_onnx_settle(Importer *importer, Value *value, int axis);
bool cvy_onnx_reorder(Value *value, const int *permutation);
bool cvy_onnx_same_order(const ElementOrder *a, const ElementOrder *b);
bool cvy_onnx_is_in_order(const Value *value);

/* activations.c */

/* Gives a VALUE_FORMULA's function at each probe, or for a VALUE_MAP the probes. */
const double *cvy_onnx_samples(const Value *value);
/* The builder's name for a value's function, "" where it changes nothing, and NULL where we lack it. */
const char *cvy_onnx_activation(const Value *value);
/* Makes `value` a VALUE_MAP. */
convoy_status cvy_onnx_evaluate(Importer *importer, Value *value);

/* variables.c */

typedef struct {
    const Value *constant;
    const char *role; /* "weight", "bias", ...: how PyTorch would end its name, if we know */
} Parameter;

/* Reports the builder's mistake, if any; else gives the last `count` variables these names and values. */
convoy_status cvy_onnx_adopt(Importer *importer, const Parameter *parameters, int count);
/* The bias that a node gives for `channels` outputs, or NULL where it is absent or only made-up zeros. */
convoy_status cvy_onnx_bias(Importer *importer, size_t input, int64_t channels, Value **out);
/* The axis of `value` along which a constant has one element for each channel, or -1. */
int cvy_onnx_per_channel(const Importer *importer, const Value *value, const Value *constant);
/* Names the matrix that made `product` after the bias that is added to it, if it has no name of its own. */
void cvy_onnx_name_product(Importer *importer, convoy_tensor product, const Value *bias);
convoy_status cvy_onnx_finish_variables(Importer *importer);

/* layer_norm.c: false where the node is no stage of a layer norm. */
bool cvy_onnx_continue_norm(Importer *importer, Value *out, convoy_status *status);
/* arithmetic.c: false where the op is none of its own. */
bool cvy_onnx_arithmetic_row(const char *name, OpRow *row);

/* shapes.c */

/* Grows a shape to what it and another broadcast to. */
convoy_status cvy_onnx_widen(const Importer *importer, StoredTensor *wide, const int64_t *shape, int rank);
/* A constant's view at a shape that it broadcasts to. */
StoredTensor cvy_onnx_repeated(const StoredTensor *tensor, const StoredTensor *wide);
/* Gives x another shape of the same count, of which only the rank and the sizes need to be set. */
convoy_status cvy_onnx_reshaped(Importer *importer, Value *x, StoredTensor shape, Value *out);

NodeRule cvy_onnx_literal, cvy_onnx_identity, cvy_onnx_cast, cvy_onnx_shape, cvy_onnx_filled, cvy_onnx_range;
NodeRule cvy_onnx_reshape, cvy_onnx_flatten, cvy_onnx_squeeze, cvy_onnx_unsqueeze, cvy_onnx_transpose,
    cvy_onnx_expand;
NodeRule cvy_onnx_slice, cvy_onnx_split, cvy_onnx_sequence, cvy_onnx_sequence_at, cvy_onnx_gather,
    cvy_onnx_concat;
NodeRule cvy_onnx_arithmetic, cvy_onnx_layer_norm, cvy_onnx_batch_norm, cvy_onnx_linear, cvy_onnx_dropout,
    cvy_onnx_softmax;
NodeRule cvy_onnx_pad, cvy_onnx_conv, cvy_onnx_pool, cvy_onnx_global_pool, cvy_onnx_mean;
