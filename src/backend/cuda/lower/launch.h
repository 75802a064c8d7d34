/* One launch of a kernel, of cuDNN or of a memset, and what it works on. */
#pragma once

#include "backend/backend.h"
#include "backend/cuda/kernels/kernels.h"

/* A convolution as cuDNN sees it: dense, aligned, and padded alike on opposite sides. Equal problems have
 * equal bytes. */
typedef struct {
    int64_t op, dtype;
    int64_t n, h, w, c; /* the image */
    int64_t k, r, s;    /* the filter, which has c / groups channels */
    int64_t p, q;       /* the height and width of the features */
    int64_t groups, stride[2], dilation[2], padding[2];
    int64_t accumulates; /* the weight gradient is added in place */
    Features epilogue;   /* that a fused engine runs too */
    int64_t gate_is_bn_input;
    int64_t workspace_bytes; /* engines that need more are passed over */
} ConvProblem;

/* The three tensors of a convolution, whichever of them is computed. */
typedef enum { CONV_IMAGE, CONV_FILTER, CONV_FEATURES, CONV_TENSOR_COUNT } ConvTensor;

/* Whether cuDNN's fused engines are tried. They are timed, and take their sums in no fixed order. */
static inline bool cvy_cuda_fuses_engines(const BackendConfig *config) {
    return !config->no_fused_engines && !config->deterministic && !config->no_engine_timing;
}

Role cvy_cuda_conv_role(int64_t op, ConvTensor tensor);
TensorSpec cvy_cuda_conv_tensor(const ConvProblem *problem, ConvTensor tensor);

typedef enum { LAUNCH_KERNEL, LAUNCH_CUDNN, LAUNCH_MEMSET } LaunchKind;

enum { IN_SCRATCH = ROLE_COUNT };

/* Where a launch finds an operand: in one of the node's, or in its scratch. */
typedef struct {
    int32_t role; /* or IN_SCRATCH */
    int64_t offset_bytes;
} OperandSource;

typedef struct {
    LaunchKind kind;
    const char *name;
    Features pattern; /* of a tuned kernel */
    NodeSpec spec;    /* as this launch sees it */
    OperandSource sources[ROLE_COUNT];
    int64_t partials_offset_bytes, partials_bytes; /* in scratch; cuDNN's workspace begins there too */

    Tiling tiling;
    SumKind sums;
    int64_t blocks[2];
    ConvProblem problem;
} Launch;

typedef void LaunchVisitor(void *user, const Launch *launch);

/* Each operand once, or twice where it is read and written. */
int64_t cvy_launch_traffic_bytes(const Launch *launch);

/* cuDNN's NHWC filters are KRSC. */
int32_t cvy_cuda_filter_block(const TensorSpec *filter);
View cvy_cuda_view(const TensorSpec *tensor, void *data);
/* For kernels that take one item a thread, and loop where there are more. */
int64_t cvy_cuda_blocks_for(int64_t items);
