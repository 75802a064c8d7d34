/* What a node consists of: an op, operands by role, stages and attributes. ops/ops.h gives their meanings. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    /* Ops that back ends implement. */
    OP_MAP,
    OP_NORMALIZE_IMAGE,
    OP_CONV,
    OP_CONV_DATA_GRAD,
    OP_CONV_WEIGHT_GRAD,
    OP_MAX_POOL,
    OP_MAX_POOL_GRAD,
    OP_AVG_POOL,
    OP_AVG_POOL_GRAD,
    OP_BIAS,
    OP_BIAS_GRAD,
    OP_BN_FINALIZE,
    OP_BN_TRACK,
    OP_BN_GRAD_FINALIZE,
    OP_BN_GRAD_APPLY,
    OP_BN_MERGE,
    OP_BN_POOL,
    OP_BN_COMMIT,
    OP_LOSS,
    OP_LOSS_GRAD,
    OP_ZERO,
    OP_SUM_SQUARES,
    OP_OPTIMIZER,
    OP_DROPOUT,
    OP_COEF,
    OP_SCALE_GRAD,
    OP_LAYER_NORM,
    OP_LAYER_NORM_GRAD,
    OP_TRANSPOSE,
    /* Single stages of OP_MAP, with gradient rules of their own. Back ends see them as OP_MAP. */
    OP_AFFINE,
    OP_SCALE,
    OP_ADD,
    OP_ACTIVATE,
    OP_GATE,
    OP_MOMENTS,
    OP_GRAD_SUMS,
    /* Only in a model's graph: the mode pass replaces them. */
    OP_BATCH_NORM,
    OP_LAYER_SCALE,
    OP_FLATTEN,
    OP_SHUFFLE,
    /* The layout pass turns these into views or copies. */
    OP_CONCAT,
    OP_SLICE,
    OP_COUNT
} OpId;

enum { OP_KERNEL_COUNT = OP_AFFINE };

typedef enum {
    /* Read. */
    ROLE_X,
    ROLE_X_COEF,
    ROLE_X_SCALE,
    ROLE_X_OTHER,
    ROLE_X_OTHER_COEF,
    ROLE_X_TABLE,
    ROLE_DY,
    ROLE_TAIL,
    ROLE_WEIGHT,
    ROLE_GAMMA,
    ROLE_BETA,
    ROLE_COEF,
    ROLE_SCALE,
    ROLE_ADDEND,
    ROLE_ADDEND_COEF,
    ROLE_ADDEND_SCALE,
    ROLE_GATE,
    ROLE_GATE_COEF,
    ROLE_GATE_BITS,
    ROLE_GRAD_TABLE,
    ROLE_BN_INPUT,
    ROLE_BN_MOMENTS,
    ROLE_INDICES,
    ROLE_OTHER_INDICES,
    ROLE_OTHER_SHARES,
    ROLE_CONTROL,
    ROLE_SUMMARY,
    /* Written. */
    ROLE_RESULT,
    ROLE_MOMENTS,
    ROLE_GRAD_SUMS,
    ROLE_ARGMAX,
    ROLE_BITS,
    ROLE_X_KEPT,
    ROLE_TABLE,
    /* State that is read and written in place. */
    ROLE_TARGET,
    ROLE_TARGET2,
    ROLE_TARGET3,
    ROLE_COUNT
} Role;

enum { ROLE_FIRST_WRITTEN = ROLE_RESULT, ROLE_FIRST_STATE = ROLE_TARGET };

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_SILU,
    ACTIVATION_RELU6,
    ACTIVATION_SIGMOID,
    ACTIVATION_GELU,
    ACTIVATION_HARD_SIGMOID,
    ACTIVATION_HARD_SWISH,
    ACTIVATION_COUNT
} Activation;

/* What the operands do not say about a node's prologue and epilogue. The first three are Activations. */
typedef struct {
    uint8_t x_activation, activation;
    uint8_t gate; /* the one whose derivative GATE feeds */
    bool gate_first;
    float norm_epsilon;       /* with TABLE */
    int16_t gate_is_bn_input; /* in a NodeSpec: they are one tensor */
    int16_t stores_ungated;
} Stages;

/* What an average pool divides by, and where its windows lie. An adaptive one's height and width are those of
 * its result. */
typedef enum { POOLING_PLAIN, POOLING_COUNTS_PADDING, POOLING_ADAPTIVE } Pooling;

/* Through tap r, output row y reads input row y * stride_y - pad_top + r * dilation_y; columns likewise.
 * Padding may be negative. */
typedef struct {
    int32_t height, width, stride_y, stride_x, pad_top, pad_left;
    int32_t dilation_y, dilation_x, groups;   /* 1 in pools */
    int32_t pooling;                          /* Pooling */
    int32_t filter_block;                     /* convolutions: see cvy_filter_index */
    int32_t pad_bottom, pad_right, rounds_up; /* for the shape rule: kernels go by the tensors' sizes */
} Window;

static inline Window cvy_window(int height, int width, int stride, int pad_top, int pad_left) {
    return (Window){height, width, stride,        stride, pad_top, pad_left, 1,
                    1,      1,     POOLING_PLAIN, 0,      pad_top, pad_left, 0};
}

typedef enum { OPTIMIZER_SGD, OPTIMIZER_RMSPROP, OPTIMIZER_LARS, OPTIMIZER_ADAMW } OptimizerKind;

typedef struct {
    int32_t kind; /* OptimizerKind */
    int32_t nesterov;
    int32_t norm_index; /* LARS: where this tensor's two sums lie in the summary, or -1 for a trust of 1 */
    float momentum;     /* AdamW: beta1 */
    float alpha;        /* RMSprop: alpha; AdamW: beta2; LARS: the trust coefficient */
    float epsilon, weight_decay;
    float clip_norm; /* 0 for none */
} OptimizerRule;

/* Each op uses one member. No member has padding, and the rest is zero, so that bytes can be compared. */
typedef union {
    int32_t words[14];
    Window window;
    OptimizerRule optimizer;
    struct {
        float scale[3], shift[3];
    } image;
    struct {
        float epsilon, momentum;
        float count;  /* values per channel */
        float factor; /* OP_BN_MERGE, OP_BN_POOL */
    } norm;
    struct {
        float probability;
        int32_t per_image; /* stochastic depth */
        uint32_t site;     /* tells a model's dropouts apart, and is the same in every copy of one */
    } dropout;
    float label_smoothing;
    struct {
        int32_t first_channel, channels;
    } slice;
    struct {
        int32_t rows, columns; /* OP_SHUFFLE: the rows are its groups */
    } transpose;
} Attributes;
