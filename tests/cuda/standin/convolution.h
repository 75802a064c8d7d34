/* The arithmetic of the cuDNN stand-in, driven only by what the descriptors say. */
#pragma once

#include "base/dtype.h"
#include "cuda/standin/machine.h"

typedef struct {
    void *data;
    DType dtype;                       /* DTYPE_U8 for packed booleans */
    int64_t id;                        /* a virtual tensor has no data */
    int64_t dimensions[4], strides[4]; /* in the order N, C, H, W */
} StandinTensor;

typedef enum { STEP_ADD, STEP_SUBTRACT, STEP_MULTIPLY, STEP_GATE, STEP_SUM, STEP_SUM_OF_SQUARES } StepKind;

/* One of the operations behind a fused convolution. */
typedef struct {
    StepKind kind;
    StandinTensor value, other, result;
} StandinStep;

enum { STANDIN_MOST_STEPS = 12, STANDIN_MOST_IDS = 32 };
enum { STANDIN_X, STANDIN_W, STANDIN_Y, STANDIN_TENSORS };

typedef struct {
    StandinTensor tensors[STANDIN_TENSORS];
    int computed;
    int64_t padding[2], stride[2], dilation[2];
    float alpha, beta;
    void *workspace;
    int64_t workspace_bytes;
    int step_count;
    StandinStep steps[STANDIN_MOST_STEPS];
} StandinConvolution;

int64_t standin_tensor_bytes(const StandinTensor *tensor);
bool standin_convolve(void *convolution);
