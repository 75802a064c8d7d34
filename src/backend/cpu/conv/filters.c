#include "backend/cpu/conv/filters.h"

/* Rows of a stored block. */
typedef struct {
    const float *data;
    int64_t width;
} FilterRows;

static FilterRows stored_at(const Filters *filters, int64_t first_k, int64_t row) {
    const TensorSpec *shape = filters->shape;
    int64_t width = cvy_min(shape->n - first_k, BLOCK);
    return (FilterRows){filters->data + first_k * shape->h * shape->w * shape->c + row * width, width};
}

static int64_t first_row_of_tap(const Filters *filters, int64_t tap) {
    const TapAxis *y = &filters->patches->y, *x = &filters->patches->x;
    int64_t r = y->filter_first + tap / x->taps * y->filter_step,
            s = x->filter_first + tap % x->taps * x->filter_step;
    return (r * filters->shape->w + s) * filters->shape->c;
}

VEC_INLINE Vec read_row(FilterRows stored, int64_t row, int64_t rows, int64_t lane) {
    if (row >= rows || lane >= stored.width)
        return vec_zero();
    return vec_load_f32(stored.data + row * stored.width + lane, vec_mask(stored.width - lane));
}

static void pack_upright(const Filters *filters, Range depth, Range columns, float *to, int64_t block_words) {
    const int64_t rows = cvy_range_size(depth);
    for (int64_t k = columns.begin; k < columns.end; k += BLOCK, to += block_words) {
        FilterRows stored = stored_at(filters, k, depth.begin);
#if VEC_HAS_BF16_DOT
        if (filters->paired) {
            int64_t row = 0;
            for (; stored.width == BLOCK && row + 1 < rows; row += 2)
                vec_store(to + row / 2 * BLOCK, vec_pair_bf16(vec_load(stored.data + row * BLOCK),
                                                              vec_load(stored.data + (row + 1) * BLOCK)));
            for (; row < rows; row += 2)
                vec_store(to + row / 2 * BLOCK,
                          vec_pair_bf16(read_row(stored, row, rows, 0), read_row(stored, row + 1, rows, 0)));
            continue;
        }
#endif
        for (int64_t row = 0; row < rows; row++)
            for (int64_t lane = 0; lane < BLOCK; lane += VEC_LANES)
                vec_store(to + row * BLOCK + lane, read_row(stored, row, rows, lane));
    }
}

/* Lanes `wanted` of a square of the stored become rows of B; lane 0 would be row `first`. */
VEC_INLINE void pack_square(FilterRows stored, int64_t rows, int64_t lane, Range wanted, bool paired,
                            float *to, int64_t first) {
    Vec square[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        square[i] = read_row(stored, i, rows, lane);
    vec_transpose(square);
#if VEC_HAS_BF16_DOT
    if (paired) {
        VEC_UNROLL
        for (int i = 0; i < VEC_LANES; i += 2)
            if (i >= wanted.begin && i < wanted.end)
                vec_store(to + (first + i) / 2 * BLOCK, vec_pair_bf16(square[i], square[i + 1]));
        return;
    }
#endif
    (void)paired;
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        if (i >= wanted.begin && i < wanted.end)
            vec_store(to + (first + i) * BLOCK, square[i]);
}

static void pack_transposed(const Filters *filters, Range depth, Range columns, float *to,
                            int64_t block_words) {
    const int64_t tap_depth = filters->patches->tap_depth, count = cvy_range_size(columns);
    for (int64_t at = depth.begin; at < depth.end;) {
        int64_t k = at % tap_depth, skipped = k % VEC_LANES, lane = k % BLOCK - skipped;
        Range wanted = {skipped, cvy_min(VEC_LANES, skipped + cvy_min(tap_depth - k, depth.end - at))};
        FilterRows stored =
            stored_at(filters, k - k % BLOCK, first_row_of_tap(filters, at / tap_depth) + columns.begin);
        int64_t first = at - skipped - depth.begin;
        for (int64_t c = 0; c < cvy_round_up(count, BLOCK); c += VEC_LANES) {
            float *block = to + c / BLOCK * block_words + c % BLOCK;
            const float *from = stored.data + cvy_min(c, count) * stored.width;
            if (stored.width == BLOCK && c + VEC_LANES <= count && cvy_range_size(wanted) == VEC_LANES)
                pack_square((FilterRows){from, BLOCK}, VEC_LANES, VEC_LANES == BLOCK ? 0 : lane,
                            (Range){0, VEC_LANES}, filters->paired, block, first);
            else
                pack_square((FilterRows){from, stored.width}, count - c, lane, wanted, filters->paired, block,
                            first);
        }
        at += cvy_range_size(wanted);
    }
}

void cvy_conv_pack_filters(const Filters *filters, Range depth, Range columns, float *to,
                           int64_t block_words) {
    if (filters->transposed)
        pack_transposed(filters, depth, columns, to, block_words);
    else
        pack_upright(filters, depth, columns, to, block_words);
}

void cvy_conv_filters_ahead(const Filters *filters, Range depth, Range columns, Lookahead *ahead) {
    if (!filters->transposed) {
        for (int64_t k = columns.begin; k < columns.end; k += BLOCK) {
            FilterRows stored = stored_at(filters, k, depth.begin);
            lookahead_add(ahead, stored.data, cvy_range_size(depth) * stored.width * 4);
        }
        return;
    }
    const int64_t tap_depth = filters->patches->tap_depth;
    for (int64_t at = depth.begin; at < depth.end;) {
        int64_t k = at % tap_depth;
        FilterRows stored =
            stored_at(filters, k - k % BLOCK, first_row_of_tap(filters, at / tap_depth) + columns.begin);
        lookahead_add(ahead, stored.data, cvy_range_size(columns) * stored.width * 4);
        at += cvy_min(BLOCK - k % BLOCK, tap_depth - k);
    }
}
