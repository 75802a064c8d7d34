/* Every op but the convolutions. A family's file ends with a row for each of its ops. */
#pragma once

#include <math.h>

#include "backend/cpu/kernel_set.h"
#include "backend/cpu/stages/stages.h"

enum { ROW_MULTIPLE = 16 }; /* fp32 rows in scratch are padded to the widest vector */

typedef struct {
    int64_t threads;          /* the most that can each be given work, or 0 to decline the node */
    int64_t rows, row_floats; /* of a thread's scratch; by default a row holds a pixel */
} VectorPlan;

/* The context of each task. */
typedef struct {
    const NodeSpec *spec;
    void *const *operands;
    float *scratch;
    VectorPlan plan;
} VectorCall;

typedef struct {
    OpId op;
    Features takes;
    TeamTask *task;                           /* NULL ends a family */
    VectorPlan (*plan)(const NodeSpec *spec); /* NULL for one thread and no scratch */
} VectorKernel;

#define FAMILY(name) CVY_ISA_SYMBOL(cvy_family_##name)

/* The tensor whose pixels are shared out. */
static inline const TensorSpec *extent_of(const NodeSpec *spec) {
    return &spec->operands[cvy_spec_has(spec, ROLE_RESULT) ? ROLE_RESULT : ROLE_X];
}

static inline View view_of(const VectorCall *call, Role role) {
    return view_in(call->spec, call->operands, role);
}

/* A share that begins at a multiple of `unit`. */
static inline Range share_of(int64_t total, int64_t unit, const TeamMember *member) {
    return cvy_range_share(total, unit, member->count, member->index);
}

static inline int64_t element_count(const TensorSpec *tensor) {
    return cvy_spec_pixels(tensor) * tensor->c;
}

static inline VectorPlan by_elements(const NodeSpec *spec) {
    return (VectorPlan){element_count(extent_of(spec))};
}

static inline VectorPlan by_pixels(const NodeSpec *spec) {
    return (VectorPlan){cvy_spec_pixels(extent_of(spec))};
}

static inline float *scratch_row(const VectorCall *call, int thread, int64_t row) {
    return call->scratch + (thread * call->plan.rows + row) * call->plan.row_floats;
}

/* After a barrier: adds that row of every thread, in order, to a table, if the node has it. */
static inline void add_rows_of_threads(const VectorCall *call, int64_t row, Role table,
                                       const TeamMember *member) {
    const Range channels = share_of(call->spec->operands[table].c, ROW_MULTIPLE, member);
    for (int64_t c = channels.begin; c < channels.end; c += VEC_LANES) {
        float *target = (float *)call->operands[table] + c;
        Vec sum = vec_load_f32(target, vec_mask(channels.end - c));
        for (int thread = 0; thread < member->count; thread++)
            sum += vec_load(scratch_row(call, thread, row) + c);
        vec_store_f32(target, sum, vec_mask(channels.end - c));
    }
}

static inline bool step_is_finite(const VectorCall *call) {
    const float *summary = call->operands[ROLE_SUMMARY];
    return isfinite(summary[SUMMARY_GRAD_SQUARES]) && isfinite(summary[SUMMARY_LOSS]);
}

/* Once inlined, `work` is a known function and is inlined too. */
typedef void StripWork(const void *context, Strip at);

/* `like` gives the strips their type, features and image. */
VEC_INLINE void for_each_strip(Strip like, Range pixels, Range channels, StripWork *work,
                               const void *context) {
    /* Pixels 2 or 4 KiB apart share cache sets, which drop a line before a narrow vector has used it all. */
    const bool strips_collide = VEC_LANES < 16 && channels.end % 512 == 0;
    int64_t pixel = pixels.begin, c;
    for (; !strips_collide && pixel + STRIP <= pixels.end; pixel += STRIP) {
        for (c = channels.begin; c + VEC_LANES <= channels.end; c += VEC_LANES)
            work(context, (Strip){STRIP, true, like.dtype, like.features, VEC_ALL, like.image, pixel, c});
        if (c < channels.end)
            work(context, (Strip){STRIP, true, like.dtype, like.features, vec_mask(channels.end - c),
                                  like.image, pixel, c});
    }
    for (; pixel < pixels.end; pixel++) {
        for (c = channels.begin; c + STRIP * VEC_LANES <= channels.end; c += STRIP * VEC_LANES)
            work(context, (Strip){STRIP, false, like.dtype, like.features, VEC_ALL, like.image, pixel, c});
        for (; c < channels.end; c += VEC_LANES)
            work(context, (Strip){1, false, like.dtype, like.features, vec_mask(channels.end - c), like.image,
                                  pixel, c});
    }
}
