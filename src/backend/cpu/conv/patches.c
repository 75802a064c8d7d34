#include "backend/cpu/conv/patches.h"

#include <assert.h>

#include "backend/cpu/stages/unpack.h"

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

/* `at` gives the image and the channel of the input's element `index`. */
VEC_INLINE void copy_strip(const Patches *patches, Strip at, DType stored, int64_t index, float *row,
                           int64_t position) {
    Vec v[STRIP];
    EACH_VALUE(i, at) v[i] = vec_load_as(at.dtype, patches->input.data, index + i * VEC_LANES, at.mask);
    apply_prologue(&patches->prologue, at, v);
    strip_pack(at, stored, v, row, position, false);
}

/* Stores are whole vectors, here and in write_zeros, and the next run overwrites their excess. */
VEC_INLINE void copy_run(const Patches *patches, Strip at, DType stored, int64_t index, int64_t length,
                         float *row, int64_t position) {
    const int64_t first = at.channel;
    int64_t done = 0;
    if (stored == DTYPE_BF16 && !at.features)
        for (; done + 2 * VEC_LANES <= length; done += 2 * VEC_LANES)
            memcpy((uint16_t *)row + position + done, (const uint16_t *)patches->input.data + index + done,
                   sizeof(Vec));
    for (; done + STRIP * VEC_LANES <= length; done += STRIP * VEC_LANES)
        copy_strip(patches, (Strip){STRIP, false, at.dtype, at.features, VEC_ALL, at.image, 0, first + done},
                   stored, index + done, row, position + done);
    for (; done < length; done += VEC_LANES)
        copy_strip(
            patches,
            (Strip){1, false, at.dtype, at.features, vec_mask(length - done), at.image, 0, first + done},
            stored, index + done, row, position + done);
}

VEC_INLINE void write_zeros(DType stored, int64_t length, float *row, int64_t position) {
    for (int64_t done = 0; done < length; done += VEC_LANES)
        vec_store_as(stored, row, position + done, vec_zero(), VEC_ALL);
}

/* Rows of the patch matrix, and where they go. */
typedef struct {
    const WindowPlace *places;
    int64_t count;
    Range depth;
    float *to;
    int64_t stride;
} PatchRows;

VEC_INLINE void copy_taps(Strip at, DType stored, const Patches *restrict patches, PatchRows rows) {
    const TensorSpec tensor = *patches->tensor;
    for (int64_t depth = rows.depth.begin; depth < rows.depth.end; depth += patches->tap_depth - at.channel) {
        const int64_t tap = depth / patches->tap_depth, position = depth - rows.depth.begin;
        const int64_t r = tap / patches->x.taps * patches->y.spacing,
                      s = tap % patches->x.taps * patches->x.spacing;
        at.channel = depth % patches->tap_depth;
        const int64_t length = cvy_min(tensor.c - at.channel, rows.depth.end - depth);
        for (int64_t i = 0; i < rows.count; i++) {
            const WindowPlace place = rows.places[i];
            float *row = rows.to + i * rows.stride;
            at.image = place.image;
            if (place.y + r >= 0 && place.y + r < tensor.h && place.x + s >= 0 && place.x + s < tensor.w)
                copy_run(patches, at, stored,
                         (place.pixel + r * tensor.w + s) * tensor.pixel_stride + at.channel, length, row,
                         position);
            else
                write_zeros(stored, length, row, position);
        }
    }
}

/* Whether the taps in a line of the window are short and lie back to back, as in a stem. */
static bool joins_taps(const Patches *patches) {
    int64_t channels = patches->tensor->c;
    return channels < BLOCK && channels == patches->tap_depth && channels == patches->tensor->pixel_stride &&
           patches->y.spacing == 1 && patches->x.spacing == 1 &&
           !(patches->prologue.features & ~STEM_PROLOGUE);
}

/* A stem's window that meets padding or the end of the input, or of which only a part is wanted. */
static void copy_cut_window(DType stored, const Patches *patches, WindowPlace place, Range depth,
                            float *row) {
    const TensorSpec *tensor = patches->tensor;
    const Strip at = {1, false, tensor->dtype, patches->prologue.features & STEM_PROLOGUE};
    const int64_t length = patches->x.taps * tensor->c;
    for (int64_t r = depth.begin / length; r * length < depth.end; r++) {
        const int64_t line = r * length, end = cvy_min(line + length, depth.end);
        const int64_t begin = cvy_max(line, depth.begin);
        const Range inside = {cvy_max(line - place.x * tensor->c, begin),
                              cvy_min(line + (tensor->w - place.x) * tensor->c, end)};
        write_zeros(stored, end - begin, row, begin - depth.begin);
        if (place.y + r >= 0 && place.y + r < tensor->h)
            copy_run(patches, at, stored, (place.pixel + r * tensor->w) * tensor->c + inside.begin - line,
                     cvy_range_size(inside), row, inside.begin - depth.begin);
    }
}

/* Copies a stem's windows line by line, in whole vectors. */
VEC_INLINE void copy_lines(DType dtype, DType stored, const Patches *restrict patches, PatchRows rows) {
    const TensorSpec tensor = *patches->tensor;
    const Strip at = {1, false, dtype, patches->prologue.features & STEM_PROLOGUE, VEC_ALL};
    const int64_t lines = patches->y.taps, taps = patches->x.taps, length = taps * tensor.c,
                  line = tensor.w * tensor.c, depth = lines * length;
    const int64_t last_index =
        cvy_spec_pixels(&tensor) * tensor.c - (lines - 1) * line - length - 2 * VEC_LANES;
    for (int64_t i = 0; i < rows.count; i++) {
        const WindowPlace place = rows.places[i];
        float *row = rows.to + i * rows.stride;
        int64_t index = place.pixel * tensor.c;
        if (place.y < 0 || place.x < 0 || place.y + lines > tensor.h || place.x + taps > tensor.w ||
            index > last_index || cvy_range_size(rows.depth) < depth) {
            copy_cut_window(stored, patches, place, rows.depth, row);
        } else if (stored == DTYPE_BF16 && !at.features && length <= 2 * VEC_LANES) {
            for (int64_t position = 0; position < depth; position += length, index += line)
                memcpy((uint16_t *)row + position, (const uint16_t *)patches->input.data + index,
                       sizeof(Vec));
        } else {
            for (int64_t position = 0; position < depth; position += length, index += line)
                for (int64_t done = 0; done < length; done += VEC_LANES)
                    copy_strip(patches, at, stored, index + done, row, position + done);
        }
    }
}

VEC_INLINE void copy_windows(DType dtype, DType stored, const Patches *patches, PatchRows rows) {
    const Features features = patches->prologue.features;
    if (joins_taps(patches))
        copy_lines(dtype, stored, patches, rows);
    else if (dtype == stored && features == PLAIN_PROLOGUE)
        copy_taps((Strip){.dtype = stored, .features = PLAIN_PROLOGUE}, stored, patches, rows);
    else if (dtype == stored && !features)
        copy_taps((Strip){.dtype = stored}, stored, patches, rows);
    else
        copy_taps((Strip){.dtype = dtype, .features = features}, stored, patches, rows);
}

static void gather_windows(const Patches *patches, Range rows, Range depth, bool paired, float *to,
                           int64_t stride) {
    WindowPlace places[MOST_GATHERED_ROWS];
    const PatchRows wanted = {places, cvy_range_size(rows), depth, to, stride};
    find_places(patches, rows, places);
    if (VEC_HAS_BF16_DOT && paired)
        copy_windows(DTYPE_BF16, DTYPE_BF16, patches, wanted);
    else if (patches->input.dtype == DTYPE_F32)
        copy_windows(DTYPE_F32, DTYPE_F32, patches, wanted);
    else
        copy_windows(patches->input.dtype == DTYPE_BF16 ? DTYPE_BF16 : DTYPE_F16, DTYPE_F32, patches, wanted);
    for (int64_t row = 0; paired && cvy_range_size(depth) % 2 && row < wanted.count; row++)
        memset((uint16_t *)(to + row * stride) + cvy_range_size(depth), 0, sizeof(uint16_t));
}

#if VEC_HAS_BF16_DOT
VEC_INLINE void pair_strip(const Patches *restrict patches, Strip at, GatherFormat format, bool has_second,
                           float *row, int64_t position) {
    Vec v[STRIP], second[STRIP] = {0};
    strip_load(&patches->input, at, v);
    apply_prologue(&patches->prologue, at, v);
    if (format == GATHER_DEPTH_PAIRS) {
        strip_pack(at, DTYPE_BF16, v, row, position, false);
        return;
    }
    at.pixel++;
    if (has_second) {
        strip_load(&patches->input, at, second);
        apply_prologue(&patches->prologue, at, second);
    }
    EACH_VALUE(i, at) vec_store(row + position + i * VEC_LANES, vec_pair_bf16(v[i], second[i]));
}

/* A pointwise convolution's rows, through batch norm and ReLU. */
VEC_INLINE void pair_pixels(GatherFormat format, Patches patches, Range rows, Range depth, float *to,
                            int64_t stride) {
    for (int64_t row = rows.begin; row < rows.end; row += format == GATHER_ROW_PAIRS ? 2 : 1, to += stride) {
        int64_t c = depth.begin;
        for (; c + STRIP * VEC_LANES <= depth.end; c += STRIP * VEC_LANES)
            pair_strip(&patches, (Strip){STRIP, false, DTYPE_BF16, PLAIN_PROLOGUE, VEC_ALL, 0, row, c},
                       format, row + 1 < rows.end, to, c - depth.begin);
        for (; c < depth.end; c += VEC_LANES)
            pair_strip(&patches,
                       (Strip){1, false, DTYPE_BF16, PLAIN_PROLOGUE, vec_mask(depth.end - c), 0, row, c},
                       format, row + 1 < rows.end, to, c - depth.begin);
    }
}

static void gather_row_pairs(const Patches *patches, Range rows, Range depth, float *to, int64_t stride) {
    enum { FEW_ROWS = 16, ROW_WORDS = MOST_PAIRED_DEPTH / 2 + BLOCK };
    _Alignas(LINE_BYTES) float unpaired[FEW_ROWS * ROW_WORDS];
    const int64_t length = cvy_range_size(depth);
    assert(length <= MOST_PAIRED_DEPTH);
    if (patches->is_pointwise && patches->prologue.features == PLAIN_PROLOGUE) {
        pair_pixels(GATHER_ROW_PAIRS, *patches, rows, depth, to, stride);
    } else if (patches->is_pointwise && !patches->prologue.features) {
        interleave_rows(&patches->input, rows, depth, to, stride, BLOCK);
    } else {
        for (int64_t row = rows.begin; row < rows.end; row += FEW_ROWS, to += FEW_ROWS / 2 * stride) {
            const Range few = cvy_range_from(row, FEW_ROWS, rows.end);
            gather_windows(patches, few, depth, true, unpaired, ROW_WORDS);
            interleave_rows(&(View){unpaired, 2 * ROW_WORDS}, (Range){0, cvy_range_size(few)},
                            (Range){0, length}, to, stride, BLOCK);
        }
    }
}
#endif

void cvy_conv_gather(const Patches *patches, Range rows, Range depth, GatherFormat format, float *to,
                     int64_t stride) {
    assert(cvy_range_size(rows) <= MOST_GATHERED_ROWS);
    if (patches->is_pointwise && format == GATHER_FLOATS)
        cvy_unpack(&patches->input, &patches->prologue, rows, depth, to, stride);
#if VEC_HAS_BF16_DOT
    else if (format == GATHER_ROW_PAIRS)
        gather_row_pairs(patches, rows, depth, to, stride);
    else if (patches->is_pointwise && patches->prologue.features == PLAIN_PROLOGUE &&
             cvy_range_size(depth) % 2 == 0)
        pair_pixels(GATHER_DEPTH_PAIRS, *patches, rows, depth, to, stride);
#endif
    else if (cvy_range_size(depth) > 0)
        gather_windows(patches, rows, depth, format == GATHER_DEPTH_PAIRS, to, stride);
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
