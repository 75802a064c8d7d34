/* Convolutions and pools. */
#include <math.h>
#include <string.h>

#include "backend/reference/call.h"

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

static void unpack_input(const ReferenceCall *call) {
    const TensorSpec *x = shape(call, ROLE_X);
    for (int64_t pixel = 0; pixel < cvy_spec_pixels(x); pixel++)
        for (int64_t c = 0; c < x->c; c++)
            call->input[pixel * x->c + c] = (float)cvy_reference_prologue(call, pixel, c);
}

/* To KRSC, or CRSK if `transposed`. */
static void unpack_filter(const ReferenceCall *call, bool transposed) {
    const TensorSpec *filter = shape(call, ROLE_WEIGHT);
    const float *weights = call->operands[ROLE_WEIGHT];
    int taps = tap_count(call);
    for (int64_t k = 0; k < filter->n; k++)
        for (int tap = 0; tap < taps; tap++)
            for (int64_t c = 0; c < filter->c; c++) {
                int64_t to = transposed ? (c * taps + tap) * filter->n + k : (k * taps + tap) * filter->c + c;
                call->filter[to] = weights[stored_index(call, ROLE_WEIGHT, k, tap, c)];
            }
}

static double conv_at(const ReferenceCall *call, Position at) {
    const TensorSpec *x = shape(call, ROLE_X);
    bool forward = call->spec->op == OP_CONV;
    double sum = 0;
    for (int tap = 0; tap < tap_count(call); tap++) {
        int64_t pixel = (forward ? pixel_read : pixel_reading)(window_of(call), x, at, tap);
        const float *weights = call->filter + (at.c * tap_count(call) + tap) * x->c;
        for (int64_t c = 0; pixel >= 0 && c < x->c; c++)
            sum += (double)call->input[pixel * x->c + c] * weights[c];
    }
    return sum;
}

static void run_conv(const ReferenceCall *call) {
    unpack_input(call);
    unpack_filter(call, call->spec->op == OP_CONV_DATA_GRAD);
    cvy_reference_produce(call, conv_at);
}

static void sum_filter_gradient(const ReferenceCall *call, int64_t k) {
    const TensorSpec *x = shape(call, ROLE_X), *dy = shape(call, ROLE_DY);
    memset(call->sums, 0, (size_t)(tap_count(call) * x->c) * sizeof(double));
    for (int64_t output = 0; output < cvy_spec_pixels(dy); output++) {
        double gradient = get(call, ROLE_DY, output, k);
        Position at = position_of(dy, output, k);
        for (int tap = 0; tap < tap_count(call); tap++) {
            int64_t pixel = pixel_read(window_of(call), x, at, tap);
            for (int64_t c = 0; pixel >= 0 && c < x->c; c++)
                call->sums[tap * x->c + c] += gradient * call->input[pixel * x->c + c];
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

static int taps_inside(const ReferenceCall *call, const TensorSpec *input, Position output) {
    int count = 0;
    for (int tap = 0; tap < tap_count(call); tap++)
        count += pixel_read(window_of(call), input, output, tap) >= 0;
    return count;
}

static double average_at(const ReferenceCall *call, Position at) {
    double sum = 0;
    for (int tap = 0; tap < tap_count(call); tap++) {
        int64_t pixel = pixel_read(window_of(call), shape(call, ROLE_X), at, tap);
        if (pixel >= 0)
            sum += cvy_reference_prologue(call, pixel, at.c);
    }
    return sum / fmax(taps_inside(call, shape(call, ROLE_X), at), 1);
}

static double average_gradient_at(const ReferenceCall *call, Position at) {
    const TensorSpec *x = shape(call, ROLE_X);
    double sum = 0;
    for (int tap = 0; tap < tap_count(call); tap++) {
        int64_t pixel = pixel_reading(window_of(call), x, at, tap);
        if (pixel >= 0)
            sum += get(call, ROLE_X, pixel, at.c) /
                   taps_inside(call, shape(call, ROLE_RESULT), position_of(x, pixel, at.c));
    }
    return sum;
}

#define CONV (HAS(X) | FEATURE_TWO_STRIDES | FEATURE_DILATION)
#define POOL (X_TO_RESULT | FEATURE_TWO_STRIDES)

const ReferenceKernel cvy_reference_windows[OP_KERNEL_COUNT] = {
    [OP_CONV] = {CONV | HAS(WEIGHT) | HAS(RESULT) | PROLOGUE | EPILOGUE, run_conv},
    [OP_CONV_DATA_GRAD] = {CONV | HAS(WEIGHT) | HAS(RESULT) | EPILOGUE, run_conv},
    [OP_CONV_WEIGHT_GRAD] = {CONV | HAS(DY) | HAS(TARGET) | PROLOGUE, run_conv_weight_grad},
    [OP_MAX_POOL] = {POOL | HAS(ARGMAX) | PROLOGUE, .anchor = maximum_at},
    [OP_MAX_POOL_GRAD] = {POOL | HAS(INDICES) | EPILOGUE, .anchor = maximum_gradient_at},
    [OP_AVG_POOL] = {POOL | PROLOGUE | EPILOGUE, .anchor = average_at},
    [OP_AVG_POOL_GRAD] = {POOL | EPILOGUE, .anchor = average_gradient_at},
};
