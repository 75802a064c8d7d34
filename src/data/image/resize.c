#include "data/image/resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum { HALF = 1 << (WEIGHT_BITS - 1) };

static uint8_t to_byte(int32_t sum) {
    return (uint8_t)(sum < 0 ? 0 : cvy_min(sum >> WEIGHT_BITS, 255));
}

static void across(const Taps *taps, const uint8_t *const *from, uint8_t *const *to) {
    for (int row = 0; row < ROW_GROUP; row++)
        for (int64_t x = 0; x < taps->spans.count; x++) {
            TapSpan span = taps->spans.items[x];
            const int32_t *weights = taps->weights.items + x * taps->stride;
            const uint8_t *pixel = from[row] + (int64_t)(span.begin - taps->begin) * 3;
            int32_t red = HALF, green = HALF, blue = HALF;
            for (int tap = 0; tap < span.count; tap++, pixel += 3) {
                red += pixel[0] * weights[tap];
                green += pixel[1] * weights[tap];
                blue += pixel[2] * weights[tap];
            }
            to[row][x * 3] = to_byte(red);
            to[row][x * 3 + 1] = to_byte(green);
            to[row][x * 3 + 2] = to_byte(blue);
        }
}

/* Blocks of a fixed size let the compiler use whatever vectors the target has. */
static void down(const uint8_t *from, int64_t stride, const int32_t *weights, int count, uint8_t *to,
                 int64_t row_bytes) {
    enum { BLOCK = 16 };
    for (int64_t at = 0; at < row_bytes; at += BLOCK) {
        int32_t sums[BLOCK] = {0};
        for (int tap = 0; tap < count; tap++)
            for (int i = 0; i < BLOCK; i++)
                sums[i] += from[tap * stride + at + i] * weights[tap];
        for (int i = 0; i < cvy_min(BLOCK, row_bytes - at); i++)
            to[at + i] = to_byte(sums[i] + HALF);
    }
}

const ResizeKernels cvy_resize_portable = {across, down};

/* A triangle, or Keys's cubic with a = -0.5. */
static double filter(bool bicubic, int pixel, double centre, double inverse_stretch) {
    double x = fabs((pixel - centre + 0.5) * inverse_stretch);
    if (!bicubic)
        return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static bool compute_taps(const ResizeAxis *axis, bool bicubic, Taps *taps) {
    double stretch = axis->scale > 1 ? axis->scale : 1, inverse = 1 / stretch,
           support = stretch * (1 + bicubic);
    taps->stride = (int)cvy_round_up((int64_t)(2 * support) + 2, TAP_GROUP);
    int64_t weight_count = (int64_t)axis->count * taps->stride;
    if (!CVY_RESERVE(taps->spans, axis->count) || !CVY_RESERVE(taps->weights, weight_count))
        return false;
    memset(taps->weights.items, 0, (size_t)weight_count * sizeof(int32_t));
    taps->spans.count = axis->count;
    taps->begin = axis->end;
    taps->end = axis->begin;
    for (int i = 0; i < axis->count; i++) {
        double centre = axis->origin + ((double)axis->first + i + 0.5) * axis->scale, total = 0;
        int begin = (int)cvy_max((int64_t)(centre - support + 0.5), axis->begin);
        int end = (int)cvy_min((int64_t)(centre + support + 0.5), axis->end);
        int64_t output = axis->reversed ? axis->count - 1 - i : i;
        int32_t *weights = taps->weights.items + output * taps->stride;
        for (int pixel = begin; pixel < end; pixel++)
            total += filter(bicubic, pixel, centre, inverse);
        for (int pixel = begin; pixel < end; pixel++) {
            double weight = filter(bicubic, pixel, centre, inverse) / total * (1 << WEIGHT_BITS);
            weights[pixel - begin] = (int32_t)(weight + copysign(0.5, weight));
        }
        taps->spans.items[output] = (TapSpan){begin, end - begin};
        taps->begin = (int)cvy_min(taps->begin, begin);
        taps->end = (int)cvy_max(taps->end, end);
    }
    return true;
}

static int64_t between_stride(const Resizer *resizer) {
    return cvy_round_up(resizer->columns.spans.count * 3 + 1, IMAGE_SLACK_BYTES);
}

convoy_status cvy_resizer_prepare(Resizer *resizer, const ResizeAxis *x, const ResizeAxis *y, Box *needed,
                                  convoy_error *err) {
    if (!resizer->kernels)
        resizer->kernels = cvy_resize_avx2() ? cvy_resize_avx2() : &cvy_resize_portable;
    const Taps *columns = &resizer->columns, *rows = &resizer->rows;
    if (!compute_taps(x, resizer->bicubic, &resizer->columns) ||
        !compute_taps(y, resizer->bicubic, &resizer->rows))
        return CVY_OUT_OF_MEMORY(err);
    *needed = (Box){columns->begin, rows->begin, columns->end - columns->begin, rows->end - rows->begin};
    if (!CVY_RESERVE(resizer->between, cvy_round_up(needed->height, ROW_GROUP) * between_stride(resizer)))
        return CVY_OUT_OF_MEMORY(err);
    return CONVOY_OK;
}

void cvy_resizer_run(const Resizer *resizer, const Picture *in, uint8_t *out) {
    const Taps *columns = &resizer->columns, *rows = &resizer->rows;
    int64_t stride = between_stride(resizer), row_bytes = columns->spans.count * 3;
    for (int y = rows->begin; y < rows->end; y += ROW_GROUP) {
        const uint8_t *from[ROW_GROUP];
        uint8_t *to[ROW_GROUP];
        for (int i = 0; i < ROW_GROUP; i++) {
            int64_t row = cvy_min(y + i, rows->end - 1) - in->box.top;
            from[i] = in->data + (row * in->box.width + columns->begin - in->box.left) * 3;
            to[i] = resizer->between.items + (y + i - rows->begin) * stride;
        }
        resizer->kernels->across(columns, from, to);
    }
    for (int64_t y = 0; y < rows->spans.count; y++) {
        TapSpan span = rows->spans.items[y];
        resizer->kernels->down(resizer->between.items + (span.begin - rows->begin) * stride, stride,
                               rows->weights.items + y * rows->stride, span.count, out + y * row_bytes,
                               row_bytes);
    }
}

void cvy_resizer_release(Resizer *resizer) {
    free(resizer->columns.spans.items);
    free(resizer->columns.weights.items);
    free(resizer->rows.spans.items);
    free(resizer->rows.weights.items);
    free(resizer->between.items);
}
