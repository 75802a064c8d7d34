/* One run of a node on the reference back end, and access to its operands by logical index. */
#pragma once

#include "ops/ops.h"

typedef struct {
    const NodeSpec *spec;
    void *const *operands;
    double *sums;  /* [4, C] for the epilogue, or parameters' gradients */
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

static inline double norm_gradient(const ReferenceCall *call, Role table, int64_t c, double dy,
                                   double input) {
    return get(call, table, 0, c) * dy + get(call, table, 1, c) * (input - get(call, table, 3, c)) +
           get(call, table, 2, c);
}

/* The pixel's index, or -1 in the padding. */
static inline int64_t pixel_at(const TensorSpec *tensor, int64_t n, int64_t y, int64_t x) {
    bool inside = y >= 0 && y < tensor->h && x >= 0 && x < tensor->w;
    return inside ? (n * tensor->h + y) * tensor->w + x : -1;
}

/* The pixel of `input` that the output position `at` reads through a tap of its window, or -1. */
static inline int64_t pixel_read(const Window *window, const TensorSpec *input, Position at, int tap) {
    return pixel_at(input, at.n,
                    at.y * window->stride_y - window->pad_top + tap / window->width * window->dilation_y,
                    at.x * window->stride_x - window->pad_left + tap % window->width * window->dilation_x);
}

/* The pixel of `output` that reads the input position `at` through that tap, or -1. */
static inline int64_t pixel_reading(const Window *window, const TensorSpec *output, Position at, int tap) {
    int64_t y = at.y + window->pad_top - tap / window->width * window->dilation_y;
    int64_t x = at.x + window->pad_left - tap % window->width * window->dilation_x;
    if (y % window->stride_y != 0 || x % window->stride_x != 0)
        return -1;
    return pixel_at(output, at.n, y / window->stride_y, x / window->stride_x);
}

static inline Position position_of(const TensorSpec *tensor, int64_t pixel, int64_t c) {
    return (Position){pixel / tensor->w / tensor->h, pixel / tensor->w % tensor->h, pixel % tensor->w, c};
}

typedef double ReferenceAnchor(const ReferenceCall *call, Position at);

/* A kernel is a function, or an anchor whose value at each position goes through the epilogue. */
typedef struct {
    Features taken;
    void (*run)(const ReferenceCall *call);
    ReferenceAnchor *anchor;
} ReferenceKernel;

/* By OpId; each file fills its own rows. */
extern const ReferenceKernel cvy_reference_maps[OP_KERNEL_COUNT], cvy_reference_windows[OP_KERNEL_COUNT],
    cvy_reference_norms[OP_KERNEL_COUNT], cvy_reference_training[OP_KERNEL_COUNT];

#define PROLOGUE (HAS(X_COEF) | FEATURE_X_ACTIVATION | HAS(X_SCALE))
#define EPILOGUE                                                                                             \
    (HAS(COEF) | HAS(SCALE) | HAS(ADDEND) | HAS(ADDEND_COEF) | HAS(ADDEND_SCALE) | FEATURE_ACTIVATION |      \
     HAS(GATE) | HAS(GATE_COEF) | FEATURE_GATE_FIRST | HAS(MOMENTS) | HAS(GRAD_SUMS) | HAS(BN_INPUT) |       \
     HAS(BN_MOMENTS) | LIGHTENED_STAGES)

Features cvy_reference_activations(void);
double cvy_reference_prologue(const ReferenceCall *call, int64_t pixel, int64_t c);
/* Sends the anchor's value at every position of the result through the epilogue. */
void cvy_reference_produce(const ReferenceCall *call, ReferenceAnchor *anchor);
bool cvy_reference_step_is_finite(const ReferenceCall *call);
