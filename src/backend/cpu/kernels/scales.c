/* Factors and offsets, and the sums over pixels that are their gradients. */
#include "backend/cpu/kernels/call.h"

VEC_INLINE void add_bias(const void *context, Strip at) {
    const View *x = context, *bias = x + 1, *result = x + 2;
    Vec values[STRIP];
    strip_load(x, at, values);
    EACH_VALUE(i, at) values[i] += strip_coefficient(bias, 0, at, i);
    strip_store(result, at, values);
}

static void run_bias(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *x = &call->spec->operands[ROLE_X];
    View views[] = {view_of(call, ROLE_X), view_of(call, ROLE_WEIGHT), view_of(call, ROLE_RESULT)};
    for_each_strip((Strip){0}, share_of(cvy_spec_pixels(x), 1, member), (Range){0, x->c}, add_bias, views);
}

static void run_coef(void *context, const TeamMember *member) {
    (void)member;
    const VectorCall *call = context;
    const float *scales = view_of(call, ROLE_WEIGHT).data, *shifts = view_of(call, ROLE_BETA).data;
    const View table = view_of(call, ROLE_RESULT);
    for (int64_t c = 0; c < extent_of(call->spec)->c; c++) {
        table_row(table, 0)[c] = scales ? scales[c] : 1;
        table_row(table, 1)[c] = shifts ? shifts[c] : 0;
    }
}

enum { TOTAL_ROW, BLOCK_ROW, SUM_BLOCK_PIXELS = 1024 };

typedef struct {
    View x, dy;
    Prologue prologue;
    float *sums;
} ChannelSum;

VEC_INLINE void add_strip(const void *context, Strip at) {
    const ChannelSum *sum = context;
    Vec values[STRIP], factors[STRIP];
    strip_load(&sum->x, at, values);
    apply_prologue(&sum->prologue, at, values);
    if (sum->dy.data) {
        strip_load(&sum->dy, at, factors);
        EACH_VALUE(i, at) values[i] *= factors[i];
    }
    EACH_VALUE(i, at) {
        float *to = sum->sums + at.channel + column_of(at, i) * VEC_LANES;
        if (at.of_pixels && i + 1 < at.count)
            values[i + 1] += values[i];
        else
            vec_store(to, vec_load(to) + values[i]);
    }
}

/* Into the thread's TOTAL_ROW, in blocks, which keeps a long sum's rounding small. */
static void sum_pixels(const VectorCall *call, int thread, Range pixels) {
    const int64_t channels = call->spec->operands[ROLE_X].c;
    const size_t row_bytes = (size_t)call->plan.row_floats * sizeof(float);
    const ChannelSum sum = {view_of(call, ROLE_X), view_of(call, ROLE_DY),
                            prologue_of(call->spec, call->operands), scratch_row(call, thread, BLOCK_ROW)};
    float *totals = memset(scratch_row(call, thread, TOTAL_ROW), 0, row_bytes);
    for (int64_t first = pixels.begin; first < pixels.end; first += SUM_BLOCK_PIXELS) {
        memset(sum.sums, 0, row_bytes);
        for_each_strip((Strip){.features = sum.prologue.features},
                       cvy_range_from(first, SUM_BLOCK_PIXELS, pixels.end), (Range){0, channels}, add_strip,
                       &sum);
        for (int64_t c = 0; c < channels; c += VEC_LANES)
            vec_store(totals + c, vec_load(totals + c) + vec_load(sum.sums + c));
    }
}

static void run_channel_sums(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    sum_pixels(call, member->index, share_of(cvy_spec_pixels(&call->spec->operands[ROLE_X]), 1, member));
    cvy_team_barrier(member);
    add_rows_of_threads(call, TOTAL_ROW, ROLE_TARGET, member);
}

static void run_image_sums(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *x = &call->spec->operands[ROLE_X];
    const View result = view_of(call, ROLE_RESULT);
    const Range images = share_of(x->n, 1, member);
    for (int64_t image = images.begin; image < images.end; image++) {
        sum_pixels(call, member->index, (Range){image * x->h * x->w, (image + 1) * x->h * x->w});
        for (int64_t c = 0; c < x->c; c += VEC_LANES)
            vec_store_as(result.dtype, result.data, image * result.stride + c,
                         vec_load(scratch_row(call, member->index, TOTAL_ROW) + c), vec_mask(x->c - c));
    }
}

static VectorPlan plan_sums(const NodeSpec *spec) {
    return (VectorPlan){by_pixels(spec).threads, BLOCK_ROW + 1};
}

#define PRODUCTS (HAS(DY) | (CPU_PROLOGUE & ~HAS(X_SCALE)))

const VectorKernel FAMILY(scales)[] = {{OP_BIAS, X_TO_RESULT | HAS(WEIGHT), run_bias, by_pixels},
                                       {OP_COEF, HAS(WEIGHT) | HAS(BETA) | HAS(RESULT), run_coef},
                                       {OP_BIAS_GRAD, X_TO_TARGET, run_channel_sums, plan_sums},
                                       {OP_SCALE_GRAD, X_TO_TARGET | PRODUCTS, run_channel_sums, plan_sums},
                                       {OP_SCALE_GRAD, X_TO_RESULT | PRODUCTS, run_image_sums, plan_sums},
                                       {0}};
