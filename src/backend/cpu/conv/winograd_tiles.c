#include "backend/cpu/conv/winograd_tiles.h"

#define EACH(i, count) VEC_UNROLL for (int i = 0; i < (count); i++) /* NOLINT(bugprone-macro-parentheses) */

/* The part of a square of pixels that lies within its image. */
typedef struct {
    int64_t corner; /* the pixel at (0, 0), which may lie outside */
    Range rows, columns;
} Square;

static Square square_at(const Patches *patches, int64_t tile, bool is_input) {
    uint64_t across = (uint64_t)cvy_ceil_div(patches->x.places, WINOGRAD_OUTPUTS),
             down = (uint64_t)cvy_ceil_div(patches->y.places, WINOGRAD_OUTPUTS);
    int64_t image = (int64_t)((uint64_t)tile / across / down);
    int64_t y = (int64_t)((uint64_t)tile / across % down) * WINOGRAD_OUTPUTS,
            x = (int64_t)((uint64_t)tile % across) * WINOGRAD_OUTPUTS;
    int64_t height = patches->y.places, width = patches->x.places, side = WINOGRAD_OUTPUTS;
    if (is_input) {
        y += patches->y.origin;
        x += patches->x.origin;
        height = patches->tensor->h;
        width = patches->tensor->w;
        side = WINOGRAD_SIDE;
    }
    return (Square){(image * height + y) * width + x,
                    {cvy_max(-y, 0), cvy_min(height - y, side)},
                    {cvy_max(-x, 0), cvy_min(width - x, side)}};
}

static inline bool holds(Range range, int64_t i) {
    return i >= range.begin && i < range.end;
}

VEC_INLINE void transform_tile(DType dtype, const Patches *patches, Square square, int64_t channel,
                               VecMask mask, float *to, int64_t point) {
    const int64_t stride = patches->tensor->pixel_stride, line = patches->tensor->w * stride;
    const bool has_prologue = patches->scale || patches->relu, relu = patches->relu;
    const Vec scale = patches->scale ? vec_load_f32(patches->scale + channel, mask) : vec_splat(1);
    const Vec shift = patches->scale ? vec_load_f32(patches->shift + channel, mask) : vec_zero();
    const void *data = patches->data;
    Vec half[WINOGRAD_SIDE][WINOGRAD_SIDE];
    for (int y = 0; y < WINOGRAD_SIDE; y++) {
        if (!holds(square.rows, y)) {
            EACH(x, WINOGRAD_SIDE) half[y][x] = vec_zero();
            continue;
        }
        Vec d[WINOGRAD_SIDE];
        int64_t first = square.corner * stride + y * line + channel;
        EACH(x, WINOGRAD_SIDE) {
            d[x] = vec_zero();
            if (holds(square.columns, x)) {
                d[x] = vec_load_as(dtype, data, first + x * stride, mask);
                if (has_prologue)
                    d[x] = relu ? vec_relu(vec_fma(d[x], scale, shift)) : vec_fma(d[x], scale, shift);
            }
        }
        transform_input(d, half[y]);
    }
    for (int x = 0; x < WINOGRAD_SIDE; x++, to += point) {
        Vec d[WINOGRAD_SIDE], out[WINOGRAD_SIDE];
        EACH(y, WINOGRAD_SIDE) d[y] = half[y][x];
        transform_input(d, out);
        EACH(y, WINOGRAD_SIDE) vec_store(to + y * WINOGRAD_SIDE * point, out[y]);
    }
}

void cvy_winograd_inputs(const Patches *patches, Range tiles, Range channels, Stack to) {
    const DType dtype = patches->tensor->dtype;
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        Square square = square_at(patches, tile, true);
        for (int64_t c = channels.begin; c < channels.end; c += VEC_LANES) {
            float *first = stack_at(to, tile - tiles.begin, c - channels.begin);
            if (dtype == DTYPE_F32)
                transform_tile(DTYPE_F32, patches, square, c, vec_mask(channels.end - c), first, to.point);
            else
                transform_tile(dtype, patches, square, c, vec_mask(channels.end - c), first, to.point);
        }
    }
}

void cvy_winograd_inputs_ahead(const Patches *patches, Range tiles, Range channels, Lookahead *ahead) {
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        Square square = square_at(patches, tile, true);
        /* Two rows and columns are shared with the tiles before. */
        int64_t top = square.rows.begin > 0 ? square.rows.begin : 2,
                left = square.columns.begin > 0 ? square.columns.begin : 2;
        for (int64_t y = top; y < square.rows.end && left < square.columns.end; y++) {
            int64_t first = square.corner + y * patches->tensor->w;
            lookahead_add_pixels(ahead, patches->tensor, patches->data,
                                 (Range){first + left, first + square.columns.end}, channels);
        }
    }
}

VEC_INLINE void transform_taps(const float *taps, int64_t tap_stride, float *to, int64_t point) {
    Vec half[3][WINOGRAD_SIDE];
    EACH(r, 3) {
        Vec g[3];
        EACH(s, 3) g[s] = vec_load(taps + (r * 3 + s) * tap_stride);
        transform_filter(g, half[r]);
    }
    EACH(x, WINOGRAD_SIDE) {
        Vec g[3] = {half[0][x], half[1][x], half[2][x]}, out[WINOGRAD_SIDE];
        transform_filter(g, out);
        EACH(y, WINOGRAD_SIDE) vec_store(to + (y * WINOGRAD_SIDE + x) * point, out[y]);
    }
}

void cvy_winograd_filters(const Filters *filters, Range depth, Range columns, Stack to) {
    enum { ROWS = 32 };
    _Alignas(LINE_BYTES) float taps[9][ROWS * BLOCK];
    for (int64_t column = columns.begin; column < columns.end; column += BLOCK) {
        for (int64_t first = depth.begin; first < depth.end; first += ROWS) {
            int64_t rows = cvy_min(ROWS, depth.end - first);
            for (int64_t tap = 0, at = first; tap < 9; tap++, at += filters->patches->tap_depth)
                cvy_conv_pack_filters(filters, (Range){at, at + rows},
                                      cvy_range_from(column, BLOCK, columns.end), taps[tap], 0);
            float *block = stack_at(to, first - depth.begin, column - columns.begin);
            for (int64_t at = 0; at < rows * BLOCK; at += VEC_LANES)
                transform_taps(&taps[0][0] + at, ROWS * BLOCK, block + at, to.point);
        }
    }
}

static int64_t list_pixels(Square square, int64_t width, int64_t pixels[TILE_PIXELS]) {
    int64_t count = 0;
    for (int64_t y = 0; y < square.rows.end; y++)
        for (int64_t x = 0; x < square.columns.end; x++)
            pixels[count++] = square.corner + y * width + x;
    return count;
}

int64_t cvy_winograd_tile_pixels(const Patches *patches, int64_t tile, int64_t pixels[TILE_PIXELS]) {
    return list_pixels(square_at(patches, tile, false), patches->x.places, pixels);
}

/* Writes rows `width` pixels apart, each of which overwrites the excess of the one before. */
VEC_INLINE void restore_tile(const float *from, int64_t point, int64_t width, float *to) {
    Vec half[WINOGRAD_SIDE][WINOGRAD_OUTPUTS];
    EACH(x, WINOGRAD_SIDE) {
        Vec m[WINOGRAD_SIDE];
        EACH(y, WINOGRAD_SIDE) m[y] = vec_load(from + (y * WINOGRAD_SIDE + x) * point);
        transform_output(m, half[x]);
    }
    EACH(y, WINOGRAD_OUTPUTS) {
        Vec m[WINOGRAD_SIDE], out[WINOGRAD_OUTPUTS];
        EACH(x, WINOGRAD_SIDE) m[x] = half[x][y];
        transform_output(m, out);
        EACH(x, WINOGRAD_OUTPUTS) vec_store(to + (y * width + x) * WINOGRAD_SPAN, out[x]);
    }
}

void cvy_winograd_outputs(const Patches *patches, Stack from, Range tiles, Range columns,
                          const Epilogue *epilogue) {
    _Alignas(LINE_BYTES) float values[TILE_PIXELS * WINOGRAD_SPAN];
    int64_t pixels[TILE_PIXELS];
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        Square square = square_at(patches, tile, false);
        for (int64_t column = 0; column < cvy_range_size(columns); column += VEC_LANES)
            restore_tile(stack_at(from, tile - tiles.begin, column), from.point, square.columns.end,
                         values + column);
        cvy_conv_finish(epilogue, values, WINOGRAD_SPAN, pixels,
                        list_pixels(square, patches->x.places, pixels), columns);
    }
}

VEC_INLINE void transform_grad_tile(DType dtype, const TensorSpec *shape, const void *dy, Square square,
                                    int64_t column, VecMask mask, float *to, int64_t point) {
    Vec half[WINOGRAD_OUTPUTS][WINOGRAD_SIDE];
    EACH(y, WINOGRAD_OUTPUTS) {
        Vec d[WINOGRAD_OUTPUTS];
        EACH(x, WINOGRAD_OUTPUTS) {
            int64_t index = (square.corner + y * shape->w + x) * shape->pixel_stride + column;
            d[x] = y < square.rows.end && x < square.columns.end ? vec_load_as(dtype, dy, index, mask)
                                                                 : vec_zero();
        }
        transform_output_grad(d, half[y]);
    }
    EACH(x, WINOGRAD_SIDE) {
        Vec d[WINOGRAD_OUTPUTS] = {half[0][x], half[1][x], half[2][x], half[3][x]}, out[WINOGRAD_SIDE];
        transform_output_grad(d, out);
        EACH(y, WINOGRAD_SIDE) vec_store(to + (y * WINOGRAD_SIDE + x) * point, out[y]);
    }
}

void cvy_winograd_output_grads(const Patches *patches, const TensorSpec *shape, const void *dy, Range tiles,
                               Range columns, Stack to) {
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        Square square = square_at(patches, tile, false);
        for (int64_t k = columns.begin; k < columns.end; k += VEC_LANES) {
            float *first = stack_at(to, tile - tiles.begin, k - columns.begin);
            if (shape->dtype == DTYPE_F32)
                transform_grad_tile(DTYPE_F32, shape, dy, square, k, vec_mask(columns.end - k), first,
                                    to.point);
            else
                transform_grad_tile(shape->dtype, shape, dy, square, k, vec_mask(columns.end - k), first,
                                    to.point);
        }
    }
}

VEC_INLINE void restore_taps(const float *from, int64_t point, float *to, int64_t tap_stride, VecMask mask) {
    Vec half[WINOGRAD_SIDE][3];
    EACH(x, WINOGRAD_SIDE) {
        Vec u[WINOGRAD_SIDE];
        EACH(y, WINOGRAD_SIDE) u[y] = vec_load(from + (y * WINOGRAD_SIDE + x) * point);
        transform_filter_grad(u, half[x]);
    }
    EACH(r, 3) {
        Vec u[WINOGRAD_SIDE], out[3];
        EACH(x, WINOGRAD_SIDE) u[x] = half[x][r];
        transform_filter_grad(u, out);
        EACH(s, 3) {
            float *tap = to + (r * 3 + s) * tap_stride;
            vec_store_f32(tap, vec_load_f32(tap, mask) + out[s], mask);
        }
    }
}

void cvy_winograd_filter_grads(Stack from, Range channels, Range columns, const TensorSpec *shape,
                               float *gradient) {
    for (int64_t k = columns.begin; k < columns.end; k += BLOCK) {
        int64_t width = cvy_min(columns.end - k, BLOCK);
        for (int64_t c = channels.begin; c < channels.end; c++)
            for (int64_t lane = 0; lane < width; lane += VEC_LANES)
                restore_taps(stack_at(from, c - channels.begin, k - columns.begin + lane), from.point,
                             gradient + k * 9 * shape->c + c * width + lane, shape->c * width,
                             vec_mask(width - lane));
    }
}
