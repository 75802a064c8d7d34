/* Factors and offsets, and the sums over pixels: their gradients, and the means of whole images. */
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

/* Adds up the totals of those threads. */
static void store_image_sums(const VectorCall *call, int64_t image, Range channels, Range threads) {
    const TensorSpec *x = &call->spec->operands[ROLE_X];
    const View result = view_of(call, ROLE_RESULT);
    const float factor = call->spec->op == OP_AVG_POOL ? 1 / (float)(x->h * x->w) : 1;
    for (int64_t c = channels.begin; c < channels.end; c += VEC_LANES) {
        Vec sum = vec_zero();
        for (int64_t thread = threads.begin; thread < threads.end; thread++)
            sum += vec_load(scratch_row(call, (int)thread, TOTAL_ROW) + c);
        vec_store_as(result.dtype, result.data, image * result.stride + c, sum * factor,
                     vec_mask(channels.end - c));
    }
}

/* Each image has a thread, or several where there are threads to spare. */
static void run_image_sums(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *x = &call->spec->operands[ROLE_X];
    const int64_t area = x->h * x->w, crew = cvy_max(member->count / x->n, 1), place = member->index % crew;
    const Range images = cvy_range_share(x->n, 1, member->count / crew, member->index / crew),
                part = cvy_range_share(area, 1, crew, place),
                threads = {member->index - place, member->index - place + crew};
    for (int64_t image = images.begin; image < images.end; image++) {
        sum_pixels(call, member->index, (Range){image * area + part.begin, image * area + part.end});
        if (crew == 1)
            store_image_sums(call, image, (Range){0, x->c}, threads);
    }
    if (crew == 1)
        return;
    cvy_team_barrier(member);
    if (cvy_range_size(images) > 0)
        store_image_sums(call, images.begin, cvy_range_share(x->c, ROW_MULTIPLE, crew, place), threads);
}

static VectorPlan plan_sums(const NodeSpec *spec) {
    return (VectorPlan){by_pixels(spec).threads, BLOCK_ROW + 1};
}

/* Takes an average pool whose one window is the whole image. */
static VectorPlan plan_means(const NodeSpec *spec) {
    const TensorSpec *x = &spec->operands[ROLE_X], *result = &spec->operands[ROLE_RESULT];
    const Window *window = &spec->attributes.window;
    const bool is_whole =
        window->height == x->h && window->width == x->w && window->pad_top == 0 && window->pad_left == 0;
    return (VectorPlan){result->h * result->w == 1 && is_whole ? cvy_spec_pixels(x) : 0, BLOCK_ROW + 1};
}

#define SUMMED_PROLOGUE (CPU_PROLOGUE & ~HAS(X_SCALE))
#define PRODUCTS (HAS(DY) | SUMMED_PROLOGUE)

const VectorKernel FAMILY(scales)[] = {
    {OP_BIAS, X_TO_RESULT | HAS(WEIGHT), run_bias, by_pixels},
    {OP_COEF, HAS(WEIGHT) | HAS(BETA) | HAS(RESULT), run_coef},
    {OP_BIAS_GRAD, X_TO_TARGET, run_channel_sums, plan_sums},
    {OP_SCALE_GRAD, X_TO_TARGET | PRODUCTS, run_channel_sums, plan_sums},
    {OP_SCALE_GRAD, X_TO_RESULT | PRODUCTS, run_image_sums, plan_sums},
    {OP_AVG_POOL, X_TO_RESULT | SUMMED_PROLOGUE, run_image_sums, plan_means},
    {0}};
