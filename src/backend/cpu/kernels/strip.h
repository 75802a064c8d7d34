/* Operands as the templates see them, and loads and stores of a strip: one vector of channels from each of a
 * few consecutive pixels. Types and stages are tested at run time, once a strip, which costs less than memory
 * does and saves compiling every combination. */
#pragma once

#include <math.h>

#include "backend/cpu/kernels/tasks.h"
#include "backend/cpu/vec/vec.h"

typedef struct {
    void *data; /* NULL for an absent operand */
    int64_t stride;
    DType dtype;
    bool streams;           /* stores bypass the caches */
    int64_t prefetch_bytes; /* how far ahead to fetch, or 0 */
} View;

typedef struct {
    int64_t pixel, channel;
    int pixels; /* a constant, 1 or STRIP, so that the loops below unroll */
    VecMask mask;
} Strip;

typedef struct {
    int64_t begin, end;
} Range;

#define FOR_PIXELS(i, strip)                                                                                 \
    VEC_UNROLL for (int i = 0; i < (strip).pixels; i++) /* NOLINT(bugprone-macro-parentheses) */

/* A strip's pixels share pages, which misleads the processor's own prefetcher, so dense tensors are fetched
 * ahead in the order of their addresses. */
static inline int64_t prefetch_distance(const TensorSpec *tensor) {
    const int64_t least_bytes = 8192, cached_bytes = 1 << 20;
    int64_t pixel_bytes = tensor->pixel_stride * cvy_dtype_bytes(tensor->dtype);
    if (cvy_spec_pixels(tensor) * pixel_bytes < cached_bytes || cvy_spec_pixels(tensor) == 1 ||
        tensor->pixel_stride != tensor->c)
        return 0;
    return cvy_round_up(least_bytes, STRIP * pixel_bytes);
}

static inline View view_of(const VectorCall *call, Role role) {
    const TensorSpec *tensor = &call->spec->operands[role];
    return (View){tensor->dtype == DTYPE_NONE ? NULL : call->operands[role], tensor->pixel_stride,
                  tensor->dtype, false, prefetch_distance(tensor)};
}

/* A result that the caches cannot hold is written without being read first. */
static inline View result_view(const VectorCall *call) {
    const int64_t cache_bytes = 16 << 20;
    const TensorSpec *tensor = &call->spec->operands[ROLE_RESULT];
    View view = view_of(call, ROLE_RESULT);
    view.streams = view.dtype == DTYPE_F32 && cvy_spec_pixels(tensor) * tensor->c * 4 >= cache_bytes &&
                   (uintptr_t)view.data % 64 == 0 && tensor->c % 16 == 0 && view.stride % 16 == 0 &&
                   view.data != view_of(call, ROLE_X).data && view.data != view_of(call, ROLE_ADDEND).data;
    return view;
}

static inline float *table_row(View table, int64_t row) {
    return (float *)table.data + row * table.stride;
}

static inline Range share_of(int64_t total, const TeamMember *member) {
    return (Range){cvy_share_begin(total, member->count, member->index),
                   cvy_share_begin(total, member->count, member->index + 1)};
}

/* A share that begins at a multiple of `unit`. */
static inline Range aligned_share_of(int64_t total, int64_t unit, const TeamMember *member) {
    Range units = share_of(cvy_ceil_div(total, unit), member);
    return (Range){cvy_min(units.begin * unit, total), cvy_min(units.end * unit, total)};
}

static inline int64_t element_count(const TensorSpec *tensor) {
    return cvy_spec_pixels(tensor) * tensor->c;
}

static inline float *scratch_row(const VectorCall *call, int thread, int64_t row) {
    return call->scratch + (thread * call->plan.rows + row) * call->plan.row_floats;
}

static inline bool step_is_finite(const VectorCall *call) {
    const float *summary = call->operands[ROLE_SUMMARY];
    return isfinite(summary[SUMMARY_GRAD_SQUARES]) && isfinite(summary[SUMMARY_LOSS]);
}

VEC_INLINE void strip_prefetch(const View *view, Strip at) {
    if (at.pixels < STRIP || !view->prefetch_bytes)
        return;
    int64_t element_bytes = view->dtype == DTYPE_F32 ? 4 : 2;
    const char *ahead = (const char *)view->data +
                        (at.pixel * view->stride + at.channel * STRIP) * element_bytes + view->prefetch_bytes;
    FOR_PIXELS(i, at) __builtin_prefetch(ahead + i * VEC_LANES * element_bytes, 0, 2);
}

VEC_INLINE void strip_load(const View *view, Strip at, Vec values[STRIP]) {
    int64_t stride = view->stride, first = at.pixel * stride + at.channel;
    strip_prefetch(view, at);
    if (view->dtype == DTYPE_F32) {
        FOR_PIXELS(i, at) values[i] = vec_load_as(DTYPE_F32, view->data, first + i * stride, at.mask);
    } else if (view->dtype == DTYPE_BF16) {
        FOR_PIXELS(i, at) values[i] = vec_load_as(DTYPE_BF16, view->data, first + i * stride, at.mask);
    } else {
        FOR_PIXELS(i, at) values[i] = vec_load_as(DTYPE_F16, view->data, first + i * stride, at.mask);
    }
}

VEC_INLINE void strip_store(const View *view, Strip at, const Vec values[STRIP]) {
    int64_t stride = view->stride, first = at.pixel * stride + at.channel;
    void *data = view->data;
    if (!view->streams)
        strip_prefetch(view, at);
    if (view->streams) {
        FOR_PIXELS(i, at) vec_stream((float *)data + first + i * stride, values[i]);
    } else if (view->dtype == DTYPE_F32) {
        FOR_PIXELS(i, at) vec_store_as(DTYPE_F32, data, first + i * stride, values[i], at.mask);
    } else if (view->dtype == DTYPE_BF16) {
        FOR_PIXELS(i, at) vec_store_as(DTYPE_BF16, data, first + i * stride, values[i], at.mask);
    } else {
        FOR_PIXELS(i, at) vec_store_as(DTYPE_F16, data, first + i * stride, values[i], at.mask);
    }
}

VEC_INLINE Vec strip_coefficient(const View *table, int64_t row, Strip at) {
    return vec_load_f32(table_row(*table, row) + at.channel, at.mask);
}

VEC_INLINE void strip_scale(const View *coef, Strip at, Vec values[STRIP]) {
    if (!coef->data)
        return;
    Vec scale = strip_coefficient(coef, 0, at), shift = strip_coefficient(coef, 1, at);
    FOR_PIXELS(i, at) values[i] = vec_fma(values[i], scale, shift);
}

VEC_INLINE void strip_relu(Strip at, Vec values[STRIP]) {
    FOR_PIXELS(i, at) values[i] = vec_relu(values[i]);
}

/* Once inlined, `work` is a known function and is inlined too. */
typedef void StripWork(const void *context, Strip at);

VEC_INLINE void for_each_strip(Range pixels, int64_t channels, StripWork *work, const void *context) {
    /* Pixels 2 or 4 KiB apart share cache sets, which drop a line before a narrow vector has used it all. */
    const bool strips_collide = VEC_LANES < 16 && channels % 512 == 0;
    int64_t pixel = pixels.begin;
    for (; !strips_collide && pixel + STRIP <= pixels.end; pixel += STRIP) {
        int64_t c = 0;
        for (; c + VEC_LANES <= channels; c += VEC_LANES)
            work(context, (Strip){pixel, c, STRIP, VEC_ALL});
        if (c < channels)
            work(context, (Strip){pixel, c, STRIP, vec_mask(channels - c)});
    }
    for (; pixel < pixels.end; pixel++)
        for (int64_t c = 0; c < channels; c += VEC_LANES)
            work(context, (Strip){pixel, c, 1, vec_mask(channels - c)});
}
