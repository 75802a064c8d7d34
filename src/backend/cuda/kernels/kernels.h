/* Our own GPU kernels, as C functions that queue them on a stream. ops/ops.h defines what they compute. Sums
 * are taken in two launches and a fixed order, without atomics, so the same operands give the same bits. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/cuda/kernels/geometry.h"
#include "ops/ops.h"

/* A tensor in device memory. `data` is NULL where the operand is absent. */
typedef struct {
    void *data;
    int64_t stride; /* between pixels */
    int64_t c;
    int32_t n, h, w;
    int32_t dtype;
    bool is_vectorized;
} View;

/* x * scale[c] + shift[c]; either may be NULL. */
typedef struct {
    const float *scale, *shift;
} Affine;

typedef enum { SUMS_NONE, SUMS_MOMENTS, SUMS_GRADIENT, SUMS_ADD_TO_TOTAL } SumKind;

typedef struct {
    Tiling tiling;
    View x, addend, gate, bn_input, result;
    Affine coef, addend_coef, gate_coef;
    const float *bn_mean;
    bool relu, gate_first;
    SumKind sums;
    float *tallies; /* scratch */
    View totals;    /* a table of two rows, or of one for SUMS_ADD_TO_TOTAL */
} MapArgs;

typedef struct {
    Tiling tiling;
    View x, bn_input, table, result;
} NormGradArgs;

/* to(n, y, x, c) = from(n, y + row_offset, x + column_offset, c), or 0 where `from` has no such element. */
typedef struct {
    View from, to;
    int32_t row_offset, column_offset;
    Affine coef;
    bool relu, accumulates, is_image;
    float image_scale[QUAD], image_shift[QUAD];
} CopyArgs;

enum { MAX_SUM_SOURCES = 256 };

typedef struct {
    View to; /* one pixel */
    int32_t source_count;
    const void *sources[MAX_SUM_SOURCES];
} SumArgs;

typedef struct {
    int32_t op;
    Window window;
    View x, argmax, result;
    Affine coef;
    bool relu;
} PoolArgs;

/* The ops that work on per-channel tables. */
typedef struct {
    int32_t op;
    View x, moments, result, target, target2;
    const float *gamma, *beta, *summary;
    float epsilon, momentum, count, factor;
} NormArgs;

typedef struct {
    View scores, gradient; /* the gradient is absent for the loss itself */
    const int32_t *labels;
    int64_t label_stride;
    float smoothing;
    const float *control;
    float *partials, *summary;
} LossArgs;

typedef struct {
    View x; /* one pixel */
    const float *control;
    int32_t blocks;
    float *partials, *total;
} SquaresArgs;

typedef struct {
    OptimizerRule rule;
    int64_t count;
    const float *gradients, *control, *summary;
    float *weights, *first_state, *second_state;
} OptimizerArgs;

cudaError_t cvy_launch_map(const MapArgs *args, cudaStream_t stream);
cudaError_t cvy_launch_norm_grad(const NormGradArgs *args, cudaStream_t stream);
cudaError_t cvy_launch_copy(const CopyArgs *args, cudaStream_t stream);
cudaError_t cvy_launch_sum(const SumArgs *args, cudaStream_t stream);
cudaError_t cvy_launch_pool(const PoolArgs *args, cudaStream_t stream);
cudaError_t cvy_launch_norm(const NormArgs *args, cudaStream_t stream);
cudaError_t cvy_launch_loss(const LossArgs *args, cudaStream_t stream);
cudaError_t cvy_launch_squares(const SquaresArgs *args, cudaStream_t stream);
cudaError_t cvy_launch_optimizer(const OptimizerArgs *args, cudaStream_t stream);

/* CUDA would load each kernel at its first launch, which may wait for the whole GPU, and so for an NCCL peer
 * that in turn waits for this process. These load them beforehand, and fail where the GPU cannot run them. */
cudaError_t cvy_load_copy_kernels(void);
cudaError_t cvy_load_loss_kernels(void);
cudaError_t cvy_load_map_kernels(void);
cudaError_t cvy_load_norm_kernels(void);
cudaError_t cvy_load_pool_kernels(void);
cudaError_t cvy_load_update_kernels(void);

#ifdef __cplusplus
}
#endif
