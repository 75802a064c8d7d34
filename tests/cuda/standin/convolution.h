/* The arithmetic of the cuDNN stand-in, driven only by what the descriptors say. */
#pragma once

#include "base/dtype.h"
#include "cuda/standin/machine.h"

typedef struct {
    void *data;
    DType dtype;
    int64_t dimensions[4], strides[4]; /* in the order N, C, H, W */
} StandinTensor;

enum { STANDIN_X, STANDIN_W, STANDIN_Y, STANDIN_TENSORS };

typedef struct {
    StandinTensor tensors[STANDIN_TENSORS];
    int computed;
    int64_t padding[2], stride[2], dilation[2];
    float alpha, beta;
    void *workspace;
    int64_t workspace_bytes;
} StandinConvolution;

int64_t standin_tensor_bytes(const StandinTensor *tensor);
bool standin_convolve(void *convolution);
