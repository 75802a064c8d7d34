#include "backend/cpu/conv/winograd_transforms.h"

#include "backend/cpu/conv/winograd_math.h"

#define EACH(i, count) VEC_UNROLL for (int i = 0; i < (count); i++) /* NOLINT(bugprone-macro-parentheses) */

/* Only with AVX-512 do a square's lines fit the registers, and masks take little code. */
#if VEC_LANES == 16
#define EACH_LINE EACH
#else
#define EACH_LINE(i, count) for (int i = 0; i < (count); i++) /* NOLINT(bugprone-macro-parentheses) */
#endif

enum { MOST_OUTPUTS = 4, MOST_SIDE = 6 };

/* The two passes of a transform meet here. */
typedef struct {
    Vec at[MOST_SIDE][MOST_SIDE];
} Square;

/* The second pass, down `count` rows of one square, or of two whose results share their words. */
VEC_INLINE void store_points(Transform transform, GatherFormat format, const Square *squares, int count,
                             float *to, int64_t point) {
    const bool paired = format != GATHER_FLOATS;
    const int side = tile_outputs(paired) + 2, together = format == GATHER_ROW_PAIRS ? 2 : 1;
    EACH_LINE(x, side) {
        Vec column[MOST_SIDE], out[2][MOST_SIDE];
        EACH(i, together) {
            EACH(y, count) column[y] = squares[i].at[y][x];
            apply(transform, paired, column, out[i]);
        }
        EACH(y, side) {
#if VEC_HAS_BF16_DOT
            if (format == GATHER_ROW_PAIRS)
                out[0][y] = vec_pair_bf16(out[0][y], out[1][y]);
#endif
            vec_store_as(format == GATHER_DEPTH_PAIRS ? DTYPE_BF16 : DTYPE_F32, to + (y * side + x) * point,
                         0, out[0][y], VEC_ALL);
        }
    }
}

/* The first pass of a transform back. Row x of the square is what column x of the points gives. */
VEC_INLINE void load_points(Transform transform, bool paired, const float *from, int64_t point,
                            Square *square) {
    const int side = tile_outputs(paired) + 2;
    EACH(x, side) {
        Vec column[MOST_SIDE];
        EACH(y, side) column[y] = vec_load(from + (y * side + x) * point);
        apply(transform, paired, column, square->at[x]);
    }
}

VEC_INLINE void restore_line(Transform transform, bool paired, const Square *square, int y, Vec *out) {
    Vec line[MOST_SIDE];
    EACH(x, tile_outputs(paired) + 2) line[x] = square->at[x][y];
    apply(transform, paired, line, out);
}

/* A vector of channels of a feature map. */
typedef struct {
    Strip at;
    const void *data;
    int64_t stride, line;
    const Prologue *prologue;
} Plane;

/* The first pass, along `count` lines of pixels. Those without their bit in `rows` or `columns` are zero. */
VEC_INLINE void load_pixels(Transform transform, bool paired, Plane plane, int64_t corner, unsigned rows,
                            unsigned columns, int count, Square *square) {
    EACH_LINE(y, count) {
        if (!(rows >> y & 1)) {
            EACH(x, tile_outputs(paired) + 2) square->at[y][x] = vec_zero();
            continue;
        }
        Vec d[MOST_SIDE];
        EACH(x, count) {
            d[x] = vec_zero();
            if (columns >> x & 1) {
                const int64_t index = (corner + x) * plane.stride + y * plane.line + plane.at.channel;
                __builtin_prefetch((const char *)plane.data + index * (plane.at.dtype == DTYPE_F32 ? 4 : 2) +
                                   LINE_BYTES);
                d[x] = vec_load_as(plane.at.dtype, plane.data, index, plane.at.mask);
                apply_prologue(plane.prologue, (Strip){1, false, DTYPE_F32, plane.at.features, VEC_ALL},
                               &d[x]);
            }
        }
        apply(transform, paired, d, square->at[y]);
    }
}

/* Beyond the block's end, a tile that is all padding. */
static inline Tile tile_at(const TileBlock *block, int64_t index) {
    return index < block->count ? block->tiles[index] : (Tile){0};
}

VEC_INLINE void transform_inputs(DType dtype, GatherFormat format, Features features, const TileBlock *block,
                                 Range channels, Stack to) {
    const bool paired = format != GATHER_FLOATS;
    const int together = format == GATHER_ROW_PAIRS ? 2 : 1, side = tile_outputs(paired) + 2;
    const Patches *patches = block->patches;
    const int64_t stride = patches->tensor->pixel_stride;
    /* The coefficients are copied, so that only the pixels need a mask. */
    float coef[2 * VEC_LANES];
    const Prologue prologue = {.coef = {coef, VEC_LANES}};
    Plane plane = {
        {1, false, dtype, features}, patches->input.data, stride, patches->tensor->w * stride, &prologue};
    for (int64_t first = 0; first < block->count; first += together) {
        for (plane.at.channel = channels.begin; plane.at.channel < channels.end;
             plane.at.channel += VEC_LANES) {
            plane.at.mask = vec_mask(channels.end - plane.at.channel);
            if (features & HAS(X_COEF)) {
                EACH(row, 2)
                vec_store(coef + row * VEC_LANES,
                          strip_coefficient(&patches->prologue.coef, row, plane.at, 0));
            }
            Square squares[2];
            EACH(i, together) {
                Tile tile = tile_at(block, first + i);
                load_pixels(OF_INPUT, paired, plane, tile.input, tile.rows, tile.columns, side, &squares[i]);
            }
            int64_t word = (plane.at.channel - channels.begin) / (format == GATHER_DEPTH_PAIRS ? 2 : 1);
            store_points(OF_INPUT, format, squares, side, stack_at(to, first / together, word), to.point);
        }
    }
}

VEC_INLINE void transform_inputs_as(DType dtype, GatherFormat format, const TileBlock *block, Range channels,
                                    Stack to) {
    if (block->patches->prologue.features)
        transform_inputs(dtype, format, block->patches->prologue.features & PLAIN_PROLOGUE, block, channels,
                         to);
    else
        transform_inputs(dtype, format, 0, block, channels, to);
}

void cvy_winograd_inputs(const TileBlock *block, Range channels, GatherFormat format, Stack to) {
    const DType dtype = block->patches->tensor->dtype;
    (void)format;
    if (VEC_HAS_BF16_DOT && format == GATHER_DEPTH_PAIRS)
        transform_inputs_as(DTYPE_BF16, GATHER_DEPTH_PAIRS, block, channels, to);
    else if (VEC_HAS_BF16_DOT && format == GATHER_ROW_PAIRS)
        transform_inputs_as(DTYPE_BF16, GATHER_ROW_PAIRS, block, channels, to);
    else if (dtype == DTYPE_F32)
        transform_inputs_as(DTYPE_F32, GATHER_FLOATS, block, channels, to);
    else if (multiplies_pairs(dtype))
        transform_inputs_as(DTYPE_BF16, GATHER_FLOATS, block, channels, to);
    else
        transform_inputs(dtype, GATHER_FLOATS, block->patches->prologue.features & PLAIN_PROLOGUE, block,
                         channels, to);
}

enum { TAP_ROWS = 32, TAP_WORDS = TAP_ROWS * BLOCK };

VEC_INLINE void transform_taps(bool paired, const float *taps, int64_t rows, float *to, int64_t point) {
    const int together = paired ? 2 : 1;
    for (int64_t row = 0; row < rows; row += together, to += BLOCK) {
        for (int lane = 0; lane < BLOCK; lane += VEC_LANES) {
            Square squares[2];
            EACH(i, together) {
                EACH(r, 3) {
                    Vec g[3];
                    EACH(s, 3)
                    g[s] = row + i < rows
                               ? vec_load(taps + (r * 3 + s) * TAP_WORDS + (row + i) * BLOCK + lane)
                               : vec_zero();
                    transform_filter(paired, g, squares[i].at[r]);
                }
            }
            store_points(OF_FILTER, paired ? GATHER_ROW_PAIRS : GATHER_FLOATS, squares, 3, to + lane, point);
        }
    }
}

void cvy_winograd_filters(const Filters *filters, bool paired, Range depth, Range columns, Stack to) {
    _Alignas(LINE_BYTES) float taps[9 * TAP_WORDS];
    for (int64_t column = columns.begin; column < columns.end; column += BLOCK) {
        for (int64_t first = depth.begin; first < depth.end; first += TAP_ROWS) {
            int64_t rows = cvy_min(TAP_ROWS, depth.end - first);
            for (int64_t tap = 0, at = first; tap < 9; tap++, at += filters->patches->tap_depth)
                cvy_conv_pack_filters(filters, (Range){at, at + rows},
                                      cvy_range_from(column, BLOCK, columns.end), taps + tap * TAP_WORDS, 0);
            float *block = stack_at(to, word_count(first - depth.begin, paired), column - columns.begin);
            if (VEC_HAS_BF16_DOT && paired)
                transform_taps(true, taps, rows, block, to.point);
            else
                transform_taps(false, taps, rows, block, to.point);
        }
    }
}

VEC_INLINE void restore_outputs(bool paired, const TileBlock *block, Stack from, Range columns,
                                const Epilogue *epilogue) {
    enum { BATCH_PIXELS = 16, CAPACITY = BATCH_PIXELS + MOST_OUTPUTS * MOST_OUTPUTS };
    _Alignas(LINE_BYTES) float values[CAPACITY * WINOGRAD_SPAN];
    int64_t pixels[CAPACITY], count = 0;
    for (int64_t index = 0; index < block->count; index++) {
        const Tile tile = block->tiles[index];
        /* Whole tiles are written; each line overwrites the excess of the one before. */
        for (int64_t column = 0; column < cvy_range_size(columns); column += VEC_LANES) {
            Square square;
            load_points(OF_OUTPUT, paired, stack_at(from, index, column), from.point, &square);
            EACH(y, tile_outputs(paired)) {
                Vec out[MOST_SIDE];
                restore_line(OF_OUTPUT, paired, &square, y, out);
                EACH(x, tile_outputs(paired))
                vec_store(values + (count + y * tile.width + x) * WINOGRAD_SPAN + column, out[x]);
            }
        }
        EACH(y, tile_outputs(paired)) {
            EACH(x, tile_outputs(paired))
            pixels[count + y * tile.width + x] = tile.output + y * block->patches->x.places + x;
        }
        count += tile.height * tile.width;
        if (count >= BATCH_PIXELS || index + 1 == block->count) {
            cvy_conv_finish(epilogue, values, WINOGRAD_SPAN, pixels, count, columns);
            count = 0;
        }
    }
}

void cvy_winograd_outputs(const TileBlock *block, Stack from, Range columns, const Epilogue *epilogue) {
    if (VEC_HAS_BF16_DOT && block->paired)
        restore_outputs(true, block, from, columns, epilogue);
    else
        restore_outputs(false, block, from, columns, epilogue);
}

VEC_INLINE void transform_output_grads(DType dtype, bool paired, const TileBlock *block,
                                       const TensorSpec *shape, const void *dy, Range columns, Stack to) {
    const int together = paired ? 2 : 1;
    Plane plane = {
        {.dtype = dtype}, dy, shape->pixel_stride, shape->w * shape->pixel_stride, &(const Prologue){0}};
    for (int64_t first = 0; first < block->count; first += together) {
        for (plane.at.channel = columns.begin; plane.at.channel < columns.end;
             plane.at.channel += VEC_LANES) {
            plane.at.mask = vec_mask(columns.end - plane.at.channel);
            Square squares[2];
            EACH(i, together) {
                Tile tile = tile_at(block, first + i);
                load_pixels(OF_OUTPUT_GRAD, paired, plane, tile.output, (1u << tile.height) - 1,
                            (1u << tile.width) - 1, tile_outputs(paired), &squares[i]);
            }
            store_points(OF_OUTPUT_GRAD, paired ? GATHER_ROW_PAIRS : GATHER_FLOATS, squares,
                         tile_outputs(paired),
                         stack_at(to, first / together, plane.at.channel - columns.begin), to.point);
        }
    }
}

void cvy_winograd_output_grads(const TileBlock *block, const TensorSpec *shape, const void *dy, Range columns,
                               Stack to) {
    if (VEC_HAS_BF16_DOT && block->paired)
        transform_output_grads(DTYPE_BF16, true, block, shape, dy, columns, to);
    else if (shape->dtype == DTYPE_F32)
        transform_output_grads(DTYPE_F32, false, block, shape, dy, columns, to);
    else
        transform_output_grads(shape->dtype, false, block, shape, dy, columns, to);
}

VEC_INLINE void restore_taps(bool paired, const float *from, int64_t point, float *to, int64_t tap_stride,
                             VecMask mask) {
    Square square;
    load_points(OF_FILTER_GRAD, paired, from, point, &square);
    EACH_LINE(r, 3) {
        Vec out[MOST_SIDE];
        restore_line(OF_FILTER_GRAD, paired, &square, r, out);
        EACH(s, 3) {
            float *tap = to + (r * 3 + s) * tap_stride;
            vec_store_f32(tap, vec_load_f32(tap, mask) + out[s], mask);
        }
    }
}

void cvy_winograd_filter_grads(Stack from, bool paired, Range channels, Range columns,
                               const TensorSpec *shape, float *gradient) {
    (void)paired;
    for (int64_t k = columns.begin; k < columns.end; k += BLOCK) {
        int64_t width = cvy_min(columns.end - k, BLOCK);
        for (int64_t c = channels.begin; c < channels.end; c++) {
            for (int64_t lane = 0; lane < width; lane += VEC_LANES) {
                const float *sums = stack_at(from, c - channels.begin, k - columns.begin + lane);
                float *taps = gradient + k * 9 * shape->c + c * width + lane;
                if (VEC_HAS_BF16_DOT && paired)
                    restore_taps(true, sums, from.point, taps, shape->c * width, vec_mask(width - lane));
                else
                    restore_taps(false, sums, from.point, taps, shape->c * width, vec_mask(width - lane));
            }
        }
    }
}
