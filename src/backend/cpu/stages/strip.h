/* Operands as the templates see them, and loads and stores of a strip: a few vectors that pass through the
 * stages together, sharing each test. */
#pragma once

#include "backend/cpu/range.h"
#include "backend/cpu/vec/vec.h"
#include "ops/ops.h"

enum { STRIP = 4 }; /* vectors at most */

typedef struct {
    void *data; /* NULL for an absent operand */
    int64_t stride;
    DType dtype;
    bool streams;           /* stores bypass the caches */
    int64_t prefetch_bytes; /* how far ahead a strip of pixels fetches, or 0 */
} View;

/* What a caller passes as a constant is decided when compiling, and the rest once a strip. */
typedef struct {
    int count;      /* a constant */
    bool of_pixels; /* a constant: the same channels of consecutive pixels, or consecutive channels of one */
    DType dtype;    /* of the feature maps, or DTYPE_NONE to ask each */
    Features features;
    VecMask mask; /* of each vector */
    int64_t image, pixel, channel;
} Strip;

#define EACH_VALUE(i, strip)                                                                                 \
    VEC_UNROLL for (int i = 0; i < (strip).count; i++) /* NOLINT(bugprone-macro-parentheses) */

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

/* `operands` may be NULL while planning. */
static inline View view_in(const NodeSpec *spec, void *const *operands, Role role) {
    const TensorSpec *tensor = &spec->operands[role];
    if (!operands || tensor->dtype == DTYPE_NONE)
        return (View){0};
    return (View){operands[role], tensor->pixel_stride, tensor->dtype, false, prefetch_distance(tensor)};
}

static inline float *table_row(View table, int64_t row) {
    return (float *)table.data + row * table.stride;
}

/* Which of the strip's vectors of channels a value belongs to. */
VEC_INLINE int column_of(Strip at, int i) {
    return at.of_pixels ? 0 : i;
}

VEC_INLINE void strip_prefetch(const View *view, Strip at) {
    if (!at.of_pixels || !view->prefetch_bytes)
        return;
    int64_t element_bytes = (at.dtype ? at.dtype : view->dtype) == DTYPE_F32 ? 4 : 2;
    const char *ahead = (const char *)view->data +
                        (at.pixel * view->stride + at.channel * STRIP) * element_bytes + view->prefetch_bytes;
    EACH_VALUE(i, at) __builtin_prefetch(ahead + i * VEC_LANES * element_bytes, 0, 2);
}

VEC_INLINE void strip_load(const View *view, Strip at, Vec *values) {
    int64_t step = at.of_pixels ? view->stride : VEC_LANES, first = at.pixel * view->stride + at.channel;
    DType dtype = at.dtype ? at.dtype : view->dtype;
    strip_prefetch(view, at);
    if (dtype == DTYPE_F32) {
        EACH_VALUE(i, at) values[i] = vec_load_as(DTYPE_F32, view->data, first + i * step, at.mask);
    } else if (dtype == DTYPE_BF16) {
        EACH_VALUE(i, at) values[i] = vec_load_as(DTYPE_BF16, view->data, first + i * step, at.mask);
    } else {
        EACH_VALUE(i, at) values[i] = vec_load_as(DTYPE_F16, view->data, first + i * step, at.mask);
    }
}

/* Whether the strip's values make whole vectors of bf16, two at a time. A wide strip of channels has no mask.
 */
VEC_INLINE bool joins_halves(Strip at, DType dtype) {
    return VEC_HAS_BF16_DOT && dtype == DTYPE_BF16 && !at.of_pixels && at.count % 2 == 0;
}

/* Stores a strip of channels from element `index` of a buffer on, without a mask. */
VEC_INLINE void strip_pack(Strip at, DType dtype, const Vec *values, void *to, int64_t index, bool streams) {
#if VEC_HAS_BF16_DOT
    if (joins_halves(at, dtype)) {
        VEC_UNROLL
        for (int i = 0; i < at.count; i += 2) {
            float *line = (float *)((uint16_t *)to + index + i * VEC_LANES);
            if (streams)
                vec_stream(line, vec_join_bf16(values[i], values[i + 1]));
            else
                vec_store(line, vec_join_bf16(values[i], values[i + 1]));
        }
        return;
    }
#endif
    (void)streams;
    EACH_VALUE(i, at) vec_store_as(dtype, to, index + i * VEC_LANES, values[i], VEC_ALL);
}

VEC_INLINE void strip_store(const View *view, Strip at, const Vec *values) {
    int64_t step = at.of_pixels ? view->stride : VEC_LANES, first = at.pixel * view->stride + at.channel;
    DType dtype = at.dtype ? at.dtype : view->dtype;
    void *data = view->data;
    if (dtype == DTYPE_F32 && view->streams) {
        EACH_VALUE(i, at) vec_stream((float *)data + first + i * step, values[i]);
        return;
    }
    strip_prefetch(view, at);
    if (dtype == DTYPE_F32) {
        EACH_VALUE(i, at) vec_store_as(DTYPE_F32, data, first + i * step, values[i], at.mask);
    } else if (joins_halves(at, dtype)) {
        strip_pack(at, DTYPE_BF16, values, data, first, view->streams);
    } else if (dtype == DTYPE_BF16) {
        EACH_VALUE(i, at) vec_store_as(DTYPE_BF16, data, first + i * step, values[i], at.mask);
    } else {
        EACH_VALUE(i, at) vec_store_as(DTYPE_F16, data, first + i * step, values[i], at.mask);
    }
}

/* What a row of a table holds for value i. */
VEC_INLINE Vec strip_coefficient(const View *table, int64_t row, Strip at, int i) {
    return vec_load_f32(table_row(*table, row) + at.channel + column_of(at, i) * VEC_LANES, at.mask);
}
