#include "backend/cpu/conv/patches.h"

#include <assert.h>

#include "backend/cpu/stages/unpack.h"

enum { EDGE_ROWS = 4 }; /* of a stem, which take the general path together */
#define STEM_PROLOGUE (PLAIN_PROLOGUE & ~HAS(X_COEF))

static TapAxis forward_axis(int64_t outputs, int64_t taps, int64_t stride, int64_t dilation,
                            int64_t padding) {
    return (TapAxis){outputs, taps, stride, -padding, dilation, 0, 1, 0, 1};
}

/* A phase meets the taps r for which phase + padding - r * dilation is a multiple of the stride. */
static TapAxis backward_axis(int64_t outputs, int64_t taps, int64_t stride, int64_t dilation, int64_t padding,
                             int64_t phase) {
    int64_t first = 0, period = 1;
    while (first < taps && (phase + padding - first * dilation) % stride != 0)
        first++;
    while (period * dilation % stride != 0)
        period++;
    int64_t count = cvy_ceil_div(taps - first, period), last = first + (count - 1) * period;
    return (TapAxis){cvy_ceil_div(outputs - phase, stride),
                     count,
                     1,
                     (phase + padding - last * dilation) / stride,
                     period * dilation / stride,
                     last,
                     -period,
                     phase,
                     stride};
}

Patches cvy_conv_patches(const NodeSpec *spec, void *const *operands, int64_t phase, bool paired) {
    const Window *window = &spec->attributes.window;
    const TensorSpec *input = &spec->operands[ROLE_X];
    const TensorSpec *output = &spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT];
    Patches patches = {input, view_in(spec, operands, ROLE_X), prologue_of(spec, operands),
                       .tap_depth = input->c, .is_pointwise = is_pointwise(spec)};
    if (spec->op == OP_CONV_DATA_GRAD) {
        patches.y = backward_axis(output->h, window->height, window->stride_y, window->dilation_y,
                                  window->pad_top, phase / window->stride_x);
        patches.x = backward_axis(output->w, window->width, window->stride_x, window->dilation_x,
                                  window->pad_left, phase % window->stride_x);
        patches.tap_depth += paired && input->c % 2;
    } else {
        patches.y =
            forward_axis(output->h, window->height, window->stride_y, window->dilation_y, window->pad_top);
        patches.x =
            forward_axis(output->w, window->width, window->stride_x, window->dilation_x, window->pad_left);
    }
    patches.rows = input->n * patches.y.places * patches.x.places;
    patches.depth = patches.y.taps * patches.x.taps * patches.tap_depth;
    return patches;
}

/* Where a row's first tap falls, which may be in the padding. */
typedef struct {
    int64_t pixel;
    int32_t y, x, image;
} WindowPlace;

static void find_places(const Patches *patches, Range rows, WindowPlace *places) {
    const TapAxis down = patches->y, across = patches->x;
    const int64_t height = patches->tensor->h, width = patches->tensor->w;
    int64_t x = rows.begin % across.places, y = rows.begin / across.places % down.places;
    int64_t image = rows.begin / across.places / down.places;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        int64_t top = y * down.step + down.origin, left = x * across.step + across.origin;
        *places++ =
            (WindowPlace){(image * height + top) * width + left, (int32_t)top, (int32_t)left, (int32_t)image};
        if (++x == across.places) {
            x = 0;
            if (++y == down.places) {
                y = 0;
                image++;
            }
        }
    }
}

/* Elements that follow each other both in the input and in a row: channels of one tap, or several whole taps.
 */
typedef struct {
    int64_t r, s, taps, channel, length;
    int64_t position; /* in the row */
} PatchRun;

/* A patch row's elements, or those of two rows that share words. An index below 0 stands for padding. */
typedef struct {
    int64_t index[2], image[2];
} PatchSource;

VEC_INLINE Vec read_input(const Patches *patches, Strip at, PatchSource source, int row, int64_t offset) {
    if (source.index[row] < 0)
        return vec_zero();
    Vec v[STRIP] = {vec_load_as(at.dtype, patches->input.data, source.index[row] + offset, at.mask)};
    at.image = source.image[row];
    at.channel += offset;
    apply_prologue(&patches->prologue, at, v);
    return v[0];
}

/* Stores are whole vectors, whose excess the next run overwrites. */
VEC_INLINE void copy_vector(const Patches *patches, Strip at, GatherFormat format, PatchSource source,
                            int64_t offset, float *row, int64_t position) {
    Vec v = read_input(patches, at, source, 0, offset);
#if VEC_HAS_BF16_DOT
    if (format == GATHER_ROW_PAIRS)
        v = vec_pair_bf16(v, read_input(patches, at, source, 1, offset));
#endif
    vec_store_as(format == GATHER_DEPTH_PAIRS ? DTYPE_BF16 : DTYPE_F32, row, position + offset, v, VEC_ALL);
}

VEC_INLINE void copy_elements(const Patches *patches, Strip at, GatherFormat format, PatchSource source,
                              int64_t length, float *row, int64_t position) {
    int64_t offset = 0;
    if (format == GATHER_DEPTH_PAIRS && source.index[0] >= 0 && !at.features)
        for (; offset + 2 * VEC_LANES <= length; offset += 2 * VEC_LANES)
            memcpy((uint16_t *)row + position + offset,
                   (const uint16_t *)patches->input.data + source.index[0] + offset, sizeof(Vec));
    for (; offset + VEC_LANES <= length; offset += VEC_LANES)
        copy_vector(patches, at, format, source, offset, row, position);
    at.mask = vec_mask(length - offset);
    if (offset < length)
        copy_vector(patches, at, format, source, offset, row, position);
}

/* Leaves out the rows in which only some of the run's taps are padding, and lists them in `ragged`. */
VEC_INLINE int64_t copy_run(DType dtype, GatherFormat format, Features features,
                            const Patches *restrict patches, const PatchRun *whole, const WindowPlace *places,
                            Range rows, float *to, int64_t stride, int32_t *ragged) {
    const int together = format == GATHER_ROW_PAIRS ? 2 : 1;
    const PatchRun run = *whole;
    const int64_t height = patches->tensor->h, width = patches->tensor->w,
                  pixel_stride = patches->tensor->pixel_stride;
    const int64_t offset = (run.r * width + run.s) * pixel_stride + run.channel;
    const Strip at = {1, false, dtype, features, VEC_ALL, .channel = run.channel};
    int64_t ragged_count = 0;
    for (int64_t row = rows.begin; row < rows.end; row += together) {
        PatchSource source = {{-1, -1}};
        bool is_ragged = false;
        VEC_UNROLL
        for (int i = 0; i < together; i++) {
            if (row + i == rows.end)
                break;
            WindowPlace place = places[row + i];
            int64_t y = place.y + run.r, x = place.x + run.s;
            source.image[i] = place.image;
            if (y >= 0 && y < height && x >= 0 && x + run.taps <= width)
                source.index[i] = place.pixel * pixel_stride + offset;
            else
                is_ragged |= run.taps > 1 && y >= 0 && y < height;
        }
        if (is_ragged)
            ragged[ragged_count++] = (int32_t)row;
        else
            copy_elements(patches, at, format, source, run.length, to + row / together * stride,
                          run.position);
    }
    return ragged_count;
}

static int64_t copy_run_as(GatherFormat format, const Patches *patches, const PatchRun *run,
                           const WindowPlace *places, Range rows, float *to, int64_t stride,
                           int32_t *ragged) {
    const Features features = patches->prologue.features;
    const DType dtype = patches->input.dtype;
    if (VEC_HAS_BF16_DOT && format == GATHER_DEPTH_PAIRS)
        return copy_run(DTYPE_BF16, GATHER_DEPTH_PAIRS, features, patches, run, places, rows, to, stride,
                        ragged);
    if (VEC_HAS_BF16_DOT && format == GATHER_ROW_PAIRS)
        return copy_run(DTYPE_BF16, GATHER_ROW_PAIRS, features, patches, run, places, rows, to, stride,
                        ragged);
    (void)format;
    if (dtype == DTYPE_F32 && features == PLAIN_PROLOGUE)
        return copy_run(DTYPE_F32, GATHER_FLOATS, PLAIN_PROLOGUE, patches, run, places, rows, to, stride,
                        ragged);
    if (dtype == DTYPE_F32 && !features)
        return copy_run(DTYPE_F32, GATHER_FLOATS, 0, patches, run, places, rows, to, stride, ragged);
    return copy_run(dtype, GATHER_FLOATS, features, patches, run, places, rows, to, stride, ragged);
}

/* Whether the taps in a line of the window are short and lie back to back, as in a stem. */
static bool joins_taps(const Patches *patches) {
    int64_t channels = patches->tensor->c;
    return channels < BLOCK && channels == patches->tap_depth && channels == patches->tensor->pixel_stride &&
           patches->y.spacing == 1 && patches->x.spacing == 1 &&
           !(patches->prologue.features & ~STEM_PROLOGUE);
}

static void copy_runs(GatherFormat format, const Patches *patches, const WindowPlace *places, Range rows,
                      Range depth, float *to, int64_t stride) {
    const int64_t channels = patches->tensor->c, tap_depth = patches->tap_depth;
    int32_t ragged[MOST_GATHERED_ROWS];
    for (int64_t at = depth.begin; at < depth.end;) {
        int64_t tap = at / tap_depth;
        PatchRun run = {tap / patches->x.taps * patches->y.spacing,
                        tap % patches->x.taps * patches->x.spacing,
                        1,
                        at % tap_depth,
                        0,
                        at - depth.begin};
        if (joins_taps(patches) && run.channel == 0)
            run.taps = cvy_max(1, cvy_min(patches->x.taps - run.s, (depth.end - at) / channels));
        run.length = cvy_min(run.taps * channels - run.channel, depth.end - at);
        int64_t ragged_count = copy_run_as(format, patches, &run, places, rows, to, stride, ragged);
        for (int64_t i = 0; i < ragged_count; i++) {
            Range few = cvy_range_from(ragged[i], format == GATHER_ROW_PAIRS ? 2 : 1, rows.end);
            for (int64_t s = 0; s < run.taps; s++) {
                PatchRun single = {run.r, run.s + s, 1, 0, channels, run.position + s * channels};
                copy_run_as(format, patches, &single, places, few, to, stride, ragged);
            }
        }
        at += run.taps * tap_depth - run.channel;
    }
}

/* Copies a stem's windows line by line in whole vectors, up to the first that meets padding or the end of the
 * input. Returns that row. */
VEC_INLINE int64_t copy_inner_windows(DType dtype, GatherFormat format, const Patches *restrict patches,
                                      const WindowPlace *places, Range rows, float *to, int64_t stride) {
    const int together = format == GATHER_ROW_PAIRS ? 2 : 1;
    const TensorSpec tensor = *patches->tensor;
    const Strip strip = {1, false, dtype, patches->prologue.features & STEM_PROLOGUE, VEC_ALL};
    const int64_t lines = patches->y.taps, taps = patches->x.taps, length = taps * tensor.c,
                  line = tensor.w * tensor.c;
    const int64_t last_index =
        cvy_spec_pixels(&tensor) * tensor.c - (lines - 1) * line - length - 2 * VEC_LANES;
    int64_t row = rows.begin;
    for (; row + together <= rows.end; row += together) {
        PatchSource source = {0};
        int64_t *index = source.index;
        for (int i = 0; i < together; i++) {
            WindowPlace place = places[row + i];
            index[i] = place.pixel * tensor.c;
            if (place.y < 0 || place.x < 0 || place.y + lines > tensor.h || place.x + taps > tensor.w ||
                index[i] < 0 || index[i] > last_index)
                return row;
        }
        float *out = to + row / together * stride;
        for (int64_t at = 0; at < lines * length; at += length, index[0] += line, index[1] += line) {
            if (format == GATHER_DEPTH_PAIRS && !strip.features)
                for (int64_t offset = 0; offset < length; offset += 2 * VEC_LANES)
                    memcpy((uint16_t *)out + at + offset,
                           (const uint16_t *)patches->input.data + index[0] + offset, sizeof(Vec));
            else
                for (int64_t offset = 0; offset < length; offset += VEC_LANES)
                    copy_vector(patches, strip, format, source, offset, out, at);
        }
    }
    return row;
}

static void copy_stem_windows(GatherFormat format, const Patches *patches, const WindowPlace *places,
                              int64_t count, float *to, int64_t stride) {
    for (Range left = {0, count}; left.begin < count;) {
        if (VEC_HAS_BF16_DOT && format == GATHER_DEPTH_PAIRS)
            left.begin =
                copy_inner_windows(DTYPE_BF16, GATHER_DEPTH_PAIRS, patches, places, left, to, stride);
        else if (VEC_HAS_BF16_DOT && format == GATHER_ROW_PAIRS)
            left.begin = copy_inner_windows(DTYPE_BF16, GATHER_ROW_PAIRS, patches, places, left, to, stride);
        else if (patches->tensor->dtype == DTYPE_F32)
            left.begin = copy_inner_windows(DTYPE_F32, GATHER_FLOATS, patches, places, left, to, stride);
        else
            left.begin =
                copy_inner_windows(patches->tensor->dtype, GATHER_FLOATS, patches, places, left, to, stride);
        Range edge = cvy_range_from(left.begin, EDGE_ROWS, count);
        copy_runs(format, patches, places, edge, (Range){0, patches->depth}, to, stride);
        left.begin = edge.end;
    }
}

#if VEC_HAS_BF16_DOT
VEC_INLINE void pair_strip(const Patches *restrict patches, Strip at, GatherFormat format, bool has_second,
                           float *row, int64_t position) {
    Vec v[STRIP], second[STRIP] = {0};
    strip_load(&patches->input, at, v);
    apply_prologue(&patches->prologue, at, v);
    if (format == GATHER_DEPTH_PAIRS) {
        EACH_VALUE(i, at) vec_store_bf16((uint16_t *)row + position + i * VEC_LANES, v[i], VEC_ALL);
        return;
    }
    at.pixel++;
    if (has_second) {
        strip_load(&patches->input, at, second);
        apply_prologue(&patches->prologue, at, second);
    }
    EACH_VALUE(i, at)
    vec_store(row + position + i * VEC_LANES,
              at.features ? vec_pair_bf16(v[i], second[i]) : (Vec)((VecBits)v[i] >> 16 | (VecBits)second[i]));
}

VEC_INLINE void pair_pixels_as(GatherFormat format, Features features, const Patches *restrict patches,
                               Range rows, Range depth, float *to, int64_t stride) {
    for (int64_t row = rows.begin; row < rows.end; row += format == GATHER_ROW_PAIRS ? 2 : 1, to += stride) {
        int64_t c = depth.begin;
        for (; c + STRIP * VEC_LANES <= depth.end; c += STRIP * VEC_LANES)
            pair_strip(patches, (Strip){STRIP, false, DTYPE_BF16, features, VEC_ALL, 0, row, c}, format,
                       row + 1 < rows.end, to, c - depth.begin);
        for (; c < depth.end; c += VEC_LANES)
            pair_strip(patches, (Strip){1, false, DTYPE_BF16, features, vec_mask(depth.end - c), 0, row, c},
                       format, row + 1 < rows.end, to, c - depth.begin);
    }
}

/* The usual cases of a pointwise convolution in bf16. Gives whether this is one. */
static bool pair_pixels(GatherFormat format, Patches patches, Range rows, Range depth, float *to,
                        int64_t stride) {
    const Features features = patches.prologue.features;
    if (format == GATHER_ROW_PAIRS && !features)
        pair_pixels_as(GATHER_ROW_PAIRS, 0, &patches, rows, depth, to, stride);
    else if (format == GATHER_ROW_PAIRS && features == PLAIN_PROLOGUE)
        pair_pixels_as(GATHER_ROW_PAIRS, PLAIN_PROLOGUE, &patches, rows, depth, to, stride);
    else if (features == PLAIN_PROLOGUE && cvy_range_size(depth) % 2 == 0)
        pair_pixels_as(GATHER_DEPTH_PAIRS, PLAIN_PROLOGUE, &patches, rows, depth, to, stride);
    else
        return false;
    return true;
}
#endif

void cvy_conv_gather(const Patches *patches, Range rows, Range depth, GatherFormat format, float *to,
                     int64_t stride) {
    const int64_t count = cvy_range_size(rows);
    assert(count <= MOST_GATHERED_ROWS);
    if (patches->is_pointwise && format == GATHER_FLOATS) {
        cvy_unpack(&patches->input, &patches->prologue, rows, depth, to, stride);
        return;
    }
#if VEC_HAS_BF16_DOT
    if (patches->is_pointwise && pair_pixels(format, *patches, rows, depth, to, stride))
        return;
#endif
    WindowPlace places[MOST_GATHERED_ROWS];
    find_places(patches, rows, places);
    if (joins_taps(patches) && cvy_range_size(depth) == patches->depth)
        copy_stem_windows(format, patches, places, count, to, stride);
    else
        copy_runs(format, patches, places, (Range){0, count}, depth, to, stride);
    if (format == GATHER_DEPTH_PAIRS && cvy_range_size(depth) % 2)
        for (int64_t row = 0; row < count; row++)
            memset((uint16_t *)(to + row * stride) + cvy_range_size(depth), 0, sizeof(uint16_t));
}

void cvy_conv_gather_ahead(const Patches *patches, Range rows, Range depth, Lookahead *ahead) {
    const TensorSpec *tensor = patches->tensor;
    int64_t count = cvy_range_size(rows), pixels = cvy_spec_pixels(tensor);
    if (count <= 0 || patches->depth == 0)
        return;
    WindowPlace places[MOST_GATHERED_ROWS];
    if (patches->depth == patches->tap_depth && patches->x.step > 1) {
        find_places(patches, rows, places);
        for (int64_t i = 0; i < count; i++)
            if (places[i].pixel >= 0 && places[i].pixel < pixels)
                lookahead_add_pixels(ahead, &patches->input, (Range){places[i].pixel, places[i].pixel + 1},
                                     depth);
        return;
    }
    find_places(patches, (Range){rows.begin, rows.begin + 1}, places);
    find_places(patches, (Range){rows.end - 1, rows.end}, places + 1);
    /* Earlier taps have fetched most of what later ones read, so only the last one's pixels are new. */
    int64_t tap = (depth.end - 1) / patches->tap_depth;
    int64_t offset =
        tap / patches->x.taps * patches->y.spacing * tensor->w + tap % patches->x.taps * patches->x.spacing;
    Range touched = {cvy_max(places[0].pixel + offset, 0), cvy_min(places[1].pixel + offset + 1, pixels)};
    Range channels = {cvy_max(depth.begin - tap * patches->tap_depth, 0),
                      cvy_min(depth.end - tap * patches->tap_depth, tensor->c)};
    if (touched.begin < touched.end)
        lookahead_add_pixels(ahead, &patches->input, touched, channels);
}
