/* Which nodes the cuda back end takes, and how it divides their work and scratch. Plain C, compiled into both
 * the core library and the module, so that a plan made without a GPU is the plan that runs. */
#pragma once

#include "backend/backend.h"
#include "backend/cuda/kernels/geometry.h"

KernelInfo cvy_cuda_query(const NodeSpec *spec, bool tf32);

/* Whether every pixel can be accessed four channels at a time. */
bool cvy_cuda_is_vectorized(const TensorSpec *tensor);
/* The tiling of a node's pass over feature maps, with `input` standing for its X. */
Tiling cvy_cuda_tiling(const NodeSpec *spec, const TensorSpec *input);
bool cvy_cuda_has_epilogue(const NodeSpec *spec);
/* Whether the epilogue does more than take sums. */
bool cvy_cuda_changes_values(const NodeSpec *spec);
int cvy_cuda_sum_blocks(const TensorSpec *tensor);

/* A convolution as cuDNN sees it: dense, aligned, and padded alike on opposite sides. Equal problems have
 * equal bytes. */
typedef struct {
    int64_t op, dtype;
    int64_t n, h, w, c; /* the image */
    int64_t k, r, s;    /* the filter */
    int64_t p, q;       /* the height and width of the features */
    int64_t stride, pad_rows, pad_columns;
    int64_t accumulates;     /* the weight gradient is added in place */
    int64_t workspace_bytes; /* engines that need more are passed over */
} ConvProblem;

/* The three tensors of a convolution, whichever of them is computed. */
typedef enum { CONV_IMAGE, CONV_FILTER, CONV_FEATURES, CONV_TENSOR_COUNT } ConvTensor;

typedef struct {
    ConvProblem problem;
    ConvTensor computed;
    struct {
        Role role;
        TensorSpec spec; /* as cuDNN sees it */
        bool is_staged;  /* cuDNN works on a copy in scratch */
        int64_t offset_bytes;
    } tensors[CONV_TENSOR_COUNT];
    bool is_reframed; /* the staged image holds its padding, which may be negative or lopsided */
    int64_t workspace_offset_bytes, scratch_bytes;
} ConvLayout;

ConvLayout cvy_cuda_conv_layout(const NodeSpec *spec, bool tf32);
