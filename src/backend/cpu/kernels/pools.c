/* Pools and their gradients. Threads share out the rows of the result, and every kernel gathers, so that no
 * two write the same element. */
#include "backend/cpu/kernels/feed.h"

/* The window along one dimension, between the forward op's input and output. */
typedef struct {
    int window, stride, pad, pad_after, inputs, outputs;
    Pooling pooling;
} PoolAxis;

typedef struct {
    const TensorSpec *x_shape, *result_shape;
    View x, indices;
    Prologue prologue;
    bool is_backward;
    PoolAxis rows, columns;
    int64_t row_floats;
    float *strip, *column_sums;

    int64_t y;           /* the row of the result at hand, */
    Range source_rows;   /* the rows of X that it depends on, */
    int64_t first_pixel; /* and where their image begins in X */
} Pool;

/* The adaptive rule is its own inverse. */
static Range overlap(int64_t position, int64_t from, int64_t to) {
    return (Range){position * to / from, cvy_ceil_div((position + 1) * to, from)};
}

static Range inputs_of(PoolAxis axis, int64_t output) {
    if (axis.pooling == POOLING_ADAPTIVE)
        return overlap(output, axis.outputs, axis.inputs);
    int64_t first = output * axis.stride - axis.pad;
    return (Range){cvy_max(first, 0), cvy_min(first + axis.window, axis.inputs)};
}

static int64_t strides_in(PoolAxis axis, int64_t length) {
    return axis.stride == 1   ? length
           : axis.stride == 2 ? (length + 1) / 2
                              : cvy_ceil_div(length, axis.stride);
}

static Range outputs_of(PoolAxis axis, int64_t input) {
    if (axis.pooling == POOLING_ADAPTIVE)
        return overlap(input, axis.inputs, axis.outputs);
    int64_t end = input + axis.pad + 1;
    return (Range){strides_in(axis, cvy_max(end - axis.window, 0)),
                   cvy_min(strides_in(axis, cvy_max(end, 0)), axis.outputs)};
}

static Range sources_of(const Pool *pool, PoolAxis axis, int64_t position) {
    return pool->is_backward ? outputs_of(axis, position) : inputs_of(axis, position);
}

/* Which of its window's taps an output reads an input through. */
static int64_t tap_between(const Pool *pool, int64_t output_y, int64_t output_x, int64_t y, int64_t x) {
    return (y + pool->rows.pad - output_y * pool->rows.stride) * pool->columns.window + x +
           pool->columns.pad - output_x * pool->columns.stride;
}

static Pool pool_of(const VectorCall *call, const TeamMember *member) {
    const NodeSpec *spec = call->spec;
    const Window *window = &spec->attributes.window;
    bool is_backward = spec->op == OP_MAX_POOL_GRAD || spec->op == OP_AVG_POOL_GRAD;
    const TensorSpec *input = &spec->operands[is_backward ? ROLE_RESULT : ROLE_X];
    const TensorSpec *output = &spec->operands[is_backward ? ROLE_X : ROLE_RESULT];
    return (Pool){.x_shape = &spec->operands[ROLE_X],
                  .result_shape = &spec->operands[ROLE_RESULT],
                  .x = view_of(call, ROLE_X),
                  .indices = view_of(call, is_backward ? ROLE_INDICES : ROLE_ARGMAX),
                  .prologue = prologue_of(spec, call->operands),
                  .is_backward = is_backward,
                  .rows = {window->height, window->stride_y, window->pad_top, window->pad_bottom,
                           (int)input->h, (int)output->h, window->pooling},
                  .columns = {window->width, window->stride_x, window->pad_left, window->pad_right,
                              (int)input->w, (int)output->w, window->pooling},
                  .row_floats = call->plan.row_floats,
                  .strip = scratch_row(call, member->index, SUM_ROWS),
                  .column_sums = scratch_row(call, member->index, SUM_ROWS + STRIP)};
}

VEC_INLINE void load_input(const Pool *pool, Strip at, Vec values[STRIP]) {
    strip_load(&pool->x, at, values);
    apply_prologue(&pool->prologue, at, values);
}

typedef void RowSetup(const Pool *pool);
/* Computes column x of the row at hand, which is the result's `pixel`, into `values`. */
typedef void PixelKernel(const Pool *pool, int64_t x, int64_t pixel, float *values);

VEC_INLINE void run_pool(const VectorCall *call, const TeamMember *member, RowSetup *setup,
                         PixelKernel *kernel) {
    Pool pool = pool_of(call, member);
    Feed feed = cvy_feed_begin(call, member);
    View strip = {pool.strip, pool.row_floats, DTYPE_F32};
    const TensorSpec *result = pool.result_shape;
    Range rows = share_of(result->n * result->h, 1, member),
          pending = {rows.begin * result->w, rows.begin * result->w};
    for (int64_t row = rows.begin; row < rows.end; row++) {
        pool.y = row % result->h;
        pool.source_rows = sources_of(&pool, pool.rows, pool.y);
        pool.first_pixel = row / result->h * pool.x_shape->h * pool.x_shape->w;
        if (setup)
            setup(&pool);
        for (int64_t x = 0; x < result->w; x++) {
            kernel(&pool, x, pending.end, table_row(strip, pending.end - pending.begin));
            if (++pending.end - pending.begin == STRIP) {
                cvy_feed(&feed, strip, 0, pending);
                pending.begin = pending.end;
            }
        }
    }
    cvy_feed(&feed, strip, 0, pending);
    cvy_feed_end(&feed, call, member);
}

VEC_INLINE void find_maxima_of(const Pool *pool, Strip at, int64_t column, int64_t pixel, float *values) {
    Range rows = pool->source_rows, columns = inputs_of(pool->columns, column);
    Vec best[STRIP], best_tap[STRIP], v[STRIP];
    Vec row_tap = vec_splat((float)tap_between(pool, pool->y, column, rows.begin, columns.begin));
    EACH_VALUE(i, at) best[i] = vec_splat(-INFINITY), best_tap[i] = row_tap;
    for (int64_t y = rows.begin; y < rows.end; y++, row_tap += (float)pool->columns.window) {
        Vec tap = row_tap;
        for (int64_t x = columns.begin; x < columns.end; x++, tap += 1) {
            at.pixel = pool->first_pixel + y * pool->x_shape->w + x;
            load_input(pool, at, v);
            EACH_VALUE(i, at) {
                VecBits wins = (VecBits)((v[i] > best[i]) | (v[i] != v[i]));
                best[i] = vec_select(wins, v[i], best[i]);
                best_tap[i] = vec_select(wins, tap, best_tap[i]);
            }
        }
    }
    EACH_VALUE(i, at) {
        int64_t c = at.channel + i * VEC_LANES;
        vec_store(values + c, best[i]);
        if (pool->indices.data)
            vec_store_u8((uint8_t *)pool->indices.data + pixel * pool->indices.stride + c, best_tap[i],
                         at.mask);
    }
}

/* Each column fetches its share of the lines that the next row adds. */
VEC_INLINE void fetch_next_rows(const Pool *pool, int64_t column) {
    if (!pool->x.prefetch_bytes)
        return;
    const int64_t pixel_bytes = pool->x.stride * (pool->x.dtype == DTYPE_F32 ? 4 : 2),
                  share = pool->rows.stride * pool->columns.stride * pixel_bytes;
    const char *from = (const char *)pool->x.data + column * share +
                       (pool->first_pixel + pool->source_rows.end * pool->x_shape->w) * pixel_bytes;
    for (int64_t at = 0; at < share; at += 64)
        __builtin_prefetch(from + at);
}

VEC_INLINE void find_maximum(const Pool *pool, int64_t column, int64_t pixel, float *values) {
    const Features features = pool->prologue.features & PLAIN_PROLOGUE;
    int64_t channels = pool->x_shape->c, c = 0;
    fetch_next_rows(pool, column);
    for (; c + STRIP * VEC_LANES <= channels; c += STRIP * VEC_LANES)
        find_maxima_of(pool, (Strip){STRIP, false, DTYPE_NONE, features, VEC_ALL, .channel = c}, column,
                       pixel, values);
    for (; c < channels; c += VEC_LANES)
        find_maxima_of(pool, (Strip){1, false, DTYPE_NONE, features, vec_mask(channels - c), .channel = c},
                       column, pixel, values);
}

static void run_max_pool(void *context, const TeamMember *member) {
    run_pool(context, member, NULL, find_maximum);
}

VEC_INLINE void gather_strip(const Pool *pool, Strip at, int64_t column, Range columns, float *values) {
    Vec sums[STRIP], gradients[STRIP];
    EACH_VALUE(i, at) sums[i] = vec_zero();
    for (int64_t y = pool->source_rows.begin; y < pool->source_rows.end; y++)
        for (int64_t x = columns.begin; x < columns.end; x++) {
            at.pixel = pool->first_pixel + y * pool->x_shape->w + x;
            const uint8_t *taps =
                (const uint8_t *)pool->indices.data + at.pixel * pool->indices.stride + at.channel;
            const Vec tap = vec_splat((float)tap_between(pool, y, x, pool->y, column));
            strip_load(&pool->x, at, gradients);
            EACH_VALUE(i, at)
            sums[i] += vec_select((VecBits)(vec_load_u8(taps + i * VEC_LANES, at.mask) == tap), gradients[i],
                                  vec_zero());
        }
    EACH_VALUE(i, at) vec_store(values + at.channel + i * VEC_LANES, sums[i]);
}

VEC_INLINE void gather_from_maxima(const Pool *pool, int64_t column, int64_t pixel, float *values) {
    (void)pixel;
    const Range columns = outputs_of(pool->columns, column);
    int64_t channels = pool->x_shape->c, c = 0;
    for (; c + STRIP * VEC_LANES <= channels; c += STRIP * VEC_LANES)
        gather_strip(pool, (Strip){STRIP, false, DTYPE_NONE, 0, VEC_ALL, .channel = c}, column, columns,
                     values);
    for (; c < channels; c += VEC_LANES)
        gather_strip(pool, (Strip){1, false, DTYPE_NONE, 0, vec_mask(channels - c), .channel = c}, column,
                     columns, values);
}

static void run_max_pool_grad(void *context, const TeamMember *member) {
    run_pool(context, member, NULL, gather_from_maxima);
}

/* An average is separable in both directions, divisor included: first down the columns, then along the row.
 */
VEC_INLINE float share_in(PoolAxis axis, int64_t output) {
    if (axis.pooling == POOLING_COUNTS_PADDING)
        return 1 /
               (float)cvy_min(axis.window, axis.inputs + axis.pad_after + axis.pad - output * axis.stride);
    Range inputs = inputs_of(axis, output);
    return 1 / (float)cvy_max(inputs.end - inputs.begin, 1);
}

VEC_INLINE void sum_column(const void *context, Strip at) {
    const Pool *pool = context;
    Vec sums[STRIP], values[STRIP];
    EACH_VALUE(i, at) sums[i] = vec_zero();
    for (int64_t y = pool->source_rows.begin; y < pool->source_rows.end; y++) {
        Strip from = at;
        from.pixel += pool->first_pixel + y * pool->x_shape->w;
        load_input(pool, from, values);
        Vec share = vec_splat(share_in(pool->rows, pool->is_backward ? y : pool->y));
        EACH_VALUE(i, at) sums[i] = vec_fma(values[i], share, sums[i]);
    }
    at.dtype = DTYPE_F32;
    strip_store(&(View){pool->column_sums, pool->row_floats}, at, sums);
}

static void sum_columns(const Pool *pool) {
    for_each_strip((Strip){.features = pool->prologue.features & ~HAS(X_SCALE)}, (Range){0, pool->x_shape->w},
                   (Range){0, pool->x_shape->c}, sum_column, pool);
}

VEC_INLINE void sum_along_row(const Pool *pool, int64_t column, int64_t pixel, float *values) {
    (void)pixel;
    Range columns = sources_of(pool, pool->columns, column);
    int64_t channels = pool->x_shape->c, step = pool->row_floats;
    if (columns.end - columns.begin == 3) {
        const float *sums = pool->column_sums + columns.begin * step;
        Vec shares[3];
        VEC_UNROLL
        for (int i = 0; i < 3; i++)
            shares[i] = vec_splat(share_in(pool->columns, pool->is_backward ? columns.begin + i : column));
        for (int64_t c = 0; c < channels; c += VEC_LANES) {
            Vec two = vec_fma(vec_load(sums + step + c), shares[1], vec_load(sums + c) * shares[0]);
            vec_store(values + c, vec_fma(vec_load(sums + 2 * step + c), shares[2], two));
        }
        return;
    }
    for (int64_t c = 0; c < channels; c += VEC_LANES)
        vec_store(values + c, vec_zero());
    for (int64_t x = columns.begin; x < columns.end; x++) {
        const float *sums = pool->column_sums + x * step;
        Vec share = vec_splat(share_in(pool->columns, pool->is_backward ? x : column));
        for (int64_t c = 0; c < channels; c += VEC_LANES)
            vec_store(values + c, vec_fma(vec_load(sums + c), share, vec_load(values + c)));
    }
}

static void run_avg_pool(void *context, const TeamMember *member) {
    run_pool(context, member, sum_columns, sum_along_row);
}

static VectorPlan plan_pool(const NodeSpec *spec) {
    bool is_average = spec->op == OP_AVG_POOL || spec->op == OP_AVG_POOL_GRAD;
    return (VectorPlan){spec->operands[ROLE_RESULT].n * spec->operands[ROLE_RESULT].h,
                        SUM_ROWS + STRIP + is_average * spec->operands[ROLE_X].w};
}

#define ANY_POOL (X_TO_RESULT | FEATURE_TWO_STRIDES)
#define AVERAGES (ANY_POOL | FEATURE_COUNTS_PADDING | FEATURE_ADAPTIVE | CPU_EPILOGUE)

const VectorKernel FAMILY(pools)[] = {
    {OP_MAX_POOL, ANY_POOL | HAS(ARGMAX) | PLAIN_PROLOGUE, run_max_pool, plan_pool},
    {OP_MAX_POOL_GRAD, ANY_POOL | HAS(INDICES) | CPU_EPILOGUE, run_max_pool_grad, plan_pool},
    {OP_AVG_POOL, AVERAGES | (CPU_PROLOGUE & ~HAS(X_SCALE)), run_avg_pool, plan_pool},
    {OP_AVG_POOL_GRAD, AVERAGES, run_avg_pool, plan_pool},
    {0}};
