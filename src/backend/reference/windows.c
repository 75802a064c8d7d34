/* Convolutions and pools. */
#include <math.h>
#include <string.h>

#include "backend/reference/call.h"
#include "base/sizes.h"

static const Window *window_of(const ReferenceCall *call) {
    return &call->spec->attributes.window;
}

static int tap_count(const ReferenceCall *call) {
    return window_of(call)->height * window_of(call)->width;
}

static int64_t stored_index(const ReferenceCall *call, Role role, int64_t k, int tap, int64_t c) {
    const Window *window = window_of(call);
    return cvy_filter_index(shape(call, role), window->filter_block, k, tap / window->width,
                            tap % window->width, c);
}

/* Rounded as it would be if a node of its own had stored it. */
static void unpack_input(const ReferenceCall *call) {
    const TensorSpec *x = shape(call, ROLE_X);
    for (int64_t pixel = 0; pixel < cvy_spec_pixels(x); pixel++)
        for (int64_t c = 0; c < x->c; c++)
            call->input[pixel * x->c + c] =
                cvy_element_round(x->dtype, (float)cvy_reference_prologue(call, pixel, c));
}

/* To KRSC, or CRSK if `transposed`; the last index is within a group. */
static void unpack_filter(const ReferenceCall *call, bool transposed) {
    const TensorSpec *filter = shape(call, ROLE_WEIGHT);
    int taps = tap_count(call);
    int64_t filters = filter->n / window_of(call)->groups;
    for (int64_t k = 0; k < filter->n; k++)
        for (int tap = 0; tap < taps; tap++)
            for (int64_t c = 0; c < filter->c; c++) {
                int64_t to = transposed ? ((k / filters * filter->c + c) * taps + tap) * filters + k % filters
                                        : (k * taps + tap) * filter->c + c;
                call->filter[to] = cvy_element_load(filter->dtype, call->operands[ROLE_WEIGHT],
                                                    stored_index(call, ROLE_WEIGHT, k, tap, c));
            }
}

static double conv_at(const ReferenceCall *call, Position at) {
    const TensorSpec *x = shape(call, ROLE_X);
    bool forward = call->spec->op == OP_CONV;
    int64_t groups = window_of(call)->groups, terms = x->c / groups;
    const float *input = call->input + at.c / (shape(call, ROLE_RESULT)->c / groups) * terms;
    double sum = 0;
    for (int tap = 0; tap < tap_count(call); tap++) {
        int64_t pixel = (forward ? pixel_read : pixel_reading)(window_of(call), x, at, tap);
        const float *weights = call->filter + (at.c * tap_count(call) + tap) * terms;
        for (int64_t c = 0; pixel >= 0 && c < terms; c++)
            sum += (double)input[pixel * x->c + c] * weights[c];
    }
    return sum;
}

static void run_conv(const ReferenceCall *call) {
    const TensorSpec *kept = shape(call, ROLE_X_KEPT);
    unpack_input(call);
    for (int64_t i = 0; i < cvy_spec_pixels(kept) * kept->c; i++)
        put(call, ROLE_X_KEPT, i / kept->c, i % kept->c, call->input[i]);
    unpack_filter(call, call->spec->op == OP_CONV_DATA_GRAD);
    cvy_reference_produce(call, conv_at);
}

static void sum_filter_gradient(const ReferenceCall *call, int64_t k) {
    const TensorSpec *x = shape(call, ROLE_X), *dy = shape(call, ROLE_DY);
    int64_t groups = window_of(call)->groups, terms = x->c / groups;
    const float *input = call->input + k / (dy->c / groups) * terms;
    memset(call->sums, 0, (size_t)(tap_count(call) * terms) * sizeof(double));
    for (int64_t output = 0; output < cvy_spec_pixels(dy); output++) {
        double gradient = get(call, ROLE_DY, output, k);
        Position at = position_of(dy, output, k);
        for (int tap = 0; tap < tap_count(call); tap++) {
            int64_t pixel = pixel_read(window_of(call), x, at, tap);
            for (int64_t c = 0; pixel >= 0 && c < terms; c++)
                call->sums[tap * terms + c] += gradient * input[pixel * x->c + c];
        }
    }
}

static void run_conv_weight_grad(const ReferenceCall *call) {
    const TensorSpec *filter = shape(call, ROLE_TARGET);
    float *target = call->operands[ROLE_TARGET];
    unpack_input(call);
    for (int64_t k = 0; k < filter->n; k++) {
        sum_filter_gradient(call, k);
        for (int tap = 0; tap < tap_count(call); tap++)
            for (int64_t c = 0; c < filter->c; c++)
                target[stored_index(call, ROLE_TARGET, k, tap, c)] += call->sums[tap * filter->c + c];
    }
}

static double maximum_at(const ReferenceCall *call, Position at) {
    double best = -INFINITY;
    int best_tap = -1;
    for (int tap = 0; tap < tap_count(call); tap++) {
        int64_t pixel = pixel_read(window_of(call), shape(call, ROLE_X), at, tap);
        if (pixel < 0)
            continue;
        double value = (float)cvy_reference_prologue(call, pixel, at.c);
        if (best_tap < 0 || value > best || isnan(value))
            best = value, best_tap = tap;
    }
    if (has(call, ROLE_ARGMAX))
        put(call, ROLE_ARGMAX, pixel_at(shape(call, ROLE_RESULT), at.n, at.y, at.x), at.c, fmax(best_tap, 0));
    return best;
}

static double maximum_gradient_at(const ReferenceCall *call, Position at) {
    double sum = 0;
    for (int tap = 0; tap < tap_count(call); tap++) {
        int64_t pixel = pixel_reading(window_of(call), shape(call, ROLE_X), at, tap);
        if (pixel >= 0 && get(call, ROLE_INDICES, pixel, at.c) == tap)
            sum += get(call, ROLE_X, pixel, at.c);
    }
    return sum;
}

/* The rows or columns that an average reads, and how many it divides by. */
typedef struct {
    int64_t begin, end, divisor;
} Reach;

static Reach reach_of(const ReferenceCall *call, const TensorSpec *input, const TensorSpec *output,
                      bool of_rows, int64_t at) {
    const Window *window = window_of(call);
    int64_t size = of_rows ? input->h : input->w, outputs = of_rows ? output->h : output->w;
    int64_t begin =
        of_rows ? at * window->stride_y - window->pad_top : at * window->stride_x - window->pad_left;
    int64_t end = begin + (of_rows ? window->height : window->width);
    if (window->pooling == POOLING_ADAPTIVE)
        begin = at * size / outputs, end = cvy_ceil_div((at + 1) * size, outputs);
    Reach reach = {cvy_max(begin, 0), cvy_min(end, size)};
    reach.divisor = window->pooling == POOLING_COUNTS_PADDING
                        ? cvy_min(end, size + (of_rows ? window->pad_bottom : window->pad_right)) - begin
                        : cvy_max(reach.end - reach.begin, 1);
    return reach;
}

static double average_at(const ReferenceCall *call, Position at) {
    const TensorSpec *input = shape(call, ROLE_X), *output = shape(call, ROLE_RESULT);
    Reach rows = reach_of(call, input, output, true, at.y),
          columns = reach_of(call, input, output, false, at.x);
    double sum = 0;
    for (int64_t y = rows.begin; y < rows.end; y++)
        for (int64_t x = columns.begin; x < columns.end; x++)
            sum += cvy_reference_prologue(call, pixel_at(input, at.n, y, x), at.c);
    return sum / (double)(rows.divisor * columns.divisor);
}

static double average_gradient_at(const ReferenceCall *call, Position at) {
    const TensorSpec *input = shape(call, cvy_spec_extent(call->spec)), *output = shape(call, ROLE_X);
    double sum = 0;
    for (int64_t y = 0; y < output->h; y++) {
        Reach rows = reach_of(call, input, output, true, y);
        for (int64_t x = 0; rows.begin <= at.y && at.y < rows.end && x < output->w; x++) {
            Reach columns = reach_of(call, input, output, false, x);
            if (columns.begin <= at.x && at.x < columns.end)
                sum += get(call, ROLE_X, pixel_at(output, at.n, y, x), at.c) /
                       (double)(rows.divisor * columns.divisor);
        }
    }
    return sum;
}

#define CONV (HAS(X) | FEATURE_TWO_STRIDES | FEATURE_DILATION | FEATURE_GROUPS)
#define POOL (X_TO_RESULT | FEATURE_TWO_STRIDES)
#define AVERAGE (POOL | FEATURE_COUNTS_PADDING | FEATURE_ADAPTIVE)

const ReferenceKernel cvy_reference_windows[OP_KERNEL_COUNT] = {
    [OP_CONV] = {CONV | HAS(WEIGHT) | HAS(RESULT) | PROLOGUE | KEPT_PROLOGUE | EPILOGUE, run_conv},
    [OP_CONV_DATA_GRAD] = {CONV | HAS(WEIGHT) | HAS(RESULT) | PROLOGUE | KEPT_PROLOGUE | EPILOGUE, run_conv},
    [OP_CONV_WEIGHT_GRAD] = {CONV | HAS(DY) | HAS(TARGET) | PROLOGUE, run_conv_weight_grad},
    [OP_MAX_POOL] = {POOL | HAS(ARGMAX) | PROLOGUE, .anchor = maximum_at},
    [OP_MAX_POOL_GRAD] = {POOL | HAS(INDICES) | EPILOGUE, .anchor = maximum_gradient_at},
    [OP_AVG_POOL] = {AVERAGE | PROLOGUE | EPILOGUE, .anchor = average_at},
    [OP_AVG_POOL_GRAD] = {AVERAGE | EPILOGUE, .anchor = average_gradient_at},
};
