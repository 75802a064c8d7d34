/* One run of a node on the reference back end, and access to its operands by logical index. */
#pragma once

#include "ops/ops.h"

typedef struct {
    const NodeSpec *spec;
    void *const *operands;
    double *sums;  /* [4, C] for the epilogue, or one filter's gradient */
    float *input;  /* convolutions: X after the prologue, dense */
    float *filter; /* convolutions: WEIGHT, with the summed channel last */
} ReferenceCall;

typedef struct {
    int64_t n, y, x, c;
} Position;

static inline bool has(const ReferenceCall *call, Role role) {
    return cvy_spec_has(call->spec, role);
}

static inline const TensorSpec *shape(const ReferenceCall *call, Role role) {
    return &call->spec->operands[role];
}

static inline double get(const ReferenceCall *call, Role role, int64_t pixel, int64_t c) {
    const TensorSpec *tensor = shape(call, role);
    return cvy_element_load(tensor->dtype, call->operands[role], pixel * tensor->pixel_stride + c);
}

static inline void put(const ReferenceCall *call, Role role, int64_t pixel, int64_t c, double value) {
    const TensorSpec *tensor = shape(call, role);
    cvy_element_store(tensor->dtype, call->operands[role], pixel * tensor->pixel_stride + c, (float)value);
}

static inline void add_to(const ReferenceCall *call, Role role, int64_t pixel, int64_t c, double value) {
    put(call, role, pixel, c, get(call, role, pixel, c) + value);
}

/* The pixel's index, or -1 in the padding. */
static inline int64_t pixel_at(const TensorSpec *tensor, int64_t n, int64_t y, int64_t x) {
    bool inside = y >= 0 && y < tensor->h && x >= 0 && x < tensor->w;
    return inside ? (n * tensor->h + y) * tensor->w + x : -1;
}

/* The pixel of `input` that the output position `at` reads through a tap of its window, or -1. */
static inline int64_t pixel_read(const Window *window, const TensorSpec *input, Position at, int tap) {
    return pixel_at(input, at.n, at.y * window->stride_y - window->pad_top + tap / window->width,
                    at.x * window->stride_x - window->pad_left + tap % window->width);
}

/* The pixel of `output` that reads the input position `at` through that tap, or -1. */
static inline int64_t pixel_reading(const Window *window, const TensorSpec *output, Position at, int tap) {
    int64_t y = at.y + window->pad_top - tap / window->width;
    int64_t x = at.x + window->pad_left - tap % window->width;
    if (y % window->stride_y != 0 || x % window->stride_x != 0)
        return -1;
    return pixel_at(output, at.n, y / window->stride_y, x / window->stride_x);
}

static inline Position position_of(const TensorSpec *tensor, int64_t pixel, int64_t c) {
    return (Position){pixel / tensor->w / tensor->h, pixel / tensor->w % tensor->h, pixel % tensor->w, c};
}

typedef void ReferenceKernel(const ReferenceCall *call);
typedef double ReferenceAnchor(const ReferenceCall *call, Position at);

/* stages.c */
double cvy_reference_prologue(const ReferenceCall *call, int64_t pixel, int64_t c);
/* Sends the anchor's value at every position of the result through the epilogue. */
void cvy_reference_produce(const ReferenceCall *call, ReferenceAnchor *anchor);
ReferenceKernel cvy_reference_map, cvy_reference_normalize_image, cvy_reference_bias, cvy_reference_bias_grad,
    cvy_reference_zero;

/* windows.c */
ReferenceKernel cvy_reference_conv, cvy_reference_conv_data_grad, cvy_reference_conv_weight_grad,
    cvy_reference_max_pool, cvy_reference_max_pool_grad, cvy_reference_avg_pool, cvy_reference_avg_pool_grad;

/* batch_norm.c */
ReferenceKernel cvy_reference_bn_finalize, cvy_reference_bn_track, cvy_reference_bn_grad_finalize,
    cvy_reference_bn_grad_apply, cvy_reference_bn_pool, cvy_reference_bn_commit;

/* training.c */
bool cvy_reference_step_is_finite(const ReferenceCall *call);
ReferenceKernel cvy_reference_loss, cvy_reference_loss_grad, cvy_reference_sum_squares,
    cvy_reference_optimizer;
