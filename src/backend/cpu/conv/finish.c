#include "backend/cpu/conv/finish.h"

Epilogue cvy_conv_epilogue(const NodeSpec *spec, void *const *operands, void *sums, const Piece *piece) {
    Epilogue epilogue = epilogue_of(spec, operands);
    /* A narrower tile writes single lines far apart, which are slower streamed. */
    epilogue.result.streams &= TILE_COLUMNS * 4 > LINE_BYTES;
    /* A block of bf16 is half a line, so a piece may begin where no streamed store can. */
    epilogue.result.streams &=
        piece->columns.begin * cvy_dtype_bytes(epilogue.result.dtype) % LINE_BYTES == 0;
    if (epilogue.features & ANY_SUMS) {
        epilogue.sums =
            (ChannelSums *)sums + piece->row_part * cvy_ceil_div(spec->operands[ROLE_RESULT].c, VEC_LANES);
        for (int64_t column = piece->columns.begin; column < piece->columns.end; column += VEC_LANES)
            epilogue.sums[column / VEC_LANES] = (ChannelSums){0};
    }
    return epilogue;
}

typedef struct {
    const float *values;
    int64_t stride;
    const int64_t *pixels;
    int64_t count;
} ProductRows;

VEC_INLINE void finish_strip(Strip at, Features features, const Epilogue *restrict epilogue,
                             ProductRows rows) {
    StripSums tally;
    at.features = features | HAS(RESULT);
    tally_begin(epilogue, at, &tally);
    for (int64_t row = 0; row < rows.count; row++) {
        Vec v[STRIP];
        at.pixel = rows.pixels[row];
        if (features & (HAS(SCALE) | HAS(ADDEND_SCALE)))
            at.image = at.pixel / epilogue->image_pixels;
        EACH_VALUE(i, at) v[i] = vec_load(rows.values + row * rows.stride + i * VEC_LANES);
        apply_epilogue(epilogue, at, v, &tally);
    }
    tally_end(epilogue, at, &tally, rows.count);
}

/* The stages that are used most get loops of their own. */
VEC_INLINE void finish_whole_strip(Strip at, const Epilogue *epilogue, ProductRows rows) {
    const Features features = epilogue->features & ~HAS(RESULT),
                   gated = HAS(GATE) | ACTIVATION_BIT(ACTIVATION_RELU) | NORM_SUMS,
                   rectified = HAS(COEF) | FEATURE_ACTIVATION | ACTIVATION_BIT(ACTIVATION_RELU),
                   inferring = HAS(COEF) | HAS(ADDEND) | FEATURE_ACTIVATION |
                               ACTIVATION_BIT(ACTIVATION_HARD_SWISH) | ACTIVATION_BIT(ACTIVATION_SILU);
    if (features == HAS(MOMENTS))
        finish_strip(at, HAS(MOMENTS), epilogue, rows);
    else if (features == (gated | HAS(GATE_COEF)))
        finish_strip(at, gated | HAS(GATE_COEF), epilogue, rows);
    else if (features == (gated | HAS(ADDEND)))
        finish_strip(at, gated | HAS(ADDEND), epilogue, rows);
    else if (features == rectified)
        finish_strip(at, rectified, epilogue, rows);
    else if (features == (rectified | HAS(ADDEND)))
        finish_strip(at, rectified | HAS(ADDEND), epilogue, rows);
    else if (!(features & ~inferring))
        finish_strip(at, features & inferring, epilogue, rows);
    else
        finish_strip(at, features, epilogue, rows);
}

void cvy_conv_finish(const Epilogue *restrict epilogue, const float *values, int64_t stride,
                     const int64_t *pixels, int64_t count, Range columns) {
    const DType dtype = epilogue->result.dtype;
    ProductRows rows = {values, stride, pixels, count};
    int64_t c = columns.begin;
    for (; dtype == DTYPE_F32 && c + TILE_COLUMNS <= columns.end;
         c += TILE_COLUMNS, rows.values += TILE_COLUMNS)
        finish_whole_strip((Strip){TILE_VECTORS, false, DTYPE_F32, 0, VEC_ALL, .channel = c}, epilogue, rows);
    for (; dtype == DTYPE_BF16 && c + TILE_COLUMNS <= columns.end;
         c += TILE_COLUMNS, rows.values += TILE_COLUMNS)
        finish_whole_strip((Strip){TILE_VECTORS, false, DTYPE_BF16, 0, VEC_ALL, .channel = c}, epilogue,
                           rows);
    for (; dtype == DTYPE_F32 && c < columns.end; c += VEC_LANES, rows.values += VEC_LANES)
        finish_whole_strip((Strip){1, false, DTYPE_F32, 0, vec_mask(columns.end - c), .channel = c}, epilogue,
                           rows);
    for (; c < columns.end; c += VEC_LANES, rows.values += VEC_LANES)
        finish_strip((Strip){1, false, dtype, 0, vec_mask(columns.end - c), .channel = c}, epilogue->features,
                     epilogue, rows);
}

void cvy_conv_finish_ahead(const Epilogue *epilogue, Range pixels, Range columns, Lookahead *ahead) {
    if (epilogue->addend.data)
        lookahead_add_pixels(ahead, &epilogue->addend, pixels, columns);
    if (epilogue->gate.data)
        lookahead_add_pixels(ahead, &epilogue->gate, pixels, columns);
    if (epilogue->bn_input.data && epilogue->bn_input.data != epilogue->gate.data)
        lookahead_add_pixels(ahead, &epilogue->bn_input, pixels, columns);
    if (!epilogue->result.streams && epilogue->result.data != epilogue->addend.data)
        lookahead_add_pixels(ahead, &epilogue->result, pixels, columns);
}

static void merge_moments(const ChannelSums *parts, int64_t count, int64_t step, int lane, float *mean,
                          float *variance) {
    double values = 0, sum = 0, squares = 0, origin = parts->pivot[lane];
    for (int64_t i = 0; i < count; i++, parts += step) {
        double n = (double)parts->count, shift = parts->pivot[lane] - origin,
               deviations = parts->deviations[lane];
        values += n;
        sum += deviations + n * shift;
        squares += parts->squares[lane] + shift * (2 * deviations + n * shift);
    }
    double spread = (squares - sum * sum / values) / values;
    *mean = (float)(origin + sum / values);
    *variance = spread < 0 ? 0 : (float)spread;
}

static void merge_gradients(const ChannelSums *parts, int64_t count, int64_t step, int lane, float *sum,
                            float *product) {
    double gradients = 0, products = 0;
    for (int64_t i = 0; i < count; i++, parts += step) {
        gradients += parts->gradients[lane];
        products += parts->products[lane];
    }
    *sum = (float)gradients;
    *product = (float)products;
}

void cvy_conv_merge_sums(const NodeSpec *spec, void *const *operands, const void *sums, const Grid *grid,
                         const TeamMember *member) {
    vec_stream_fence();
    const View moments = view_in(spec, operands, ROLE_MOMENTS),
               gradients = view_in(spec, operands, ROLE_GRAD_SUMS);
    if (!moments.data && !gradients.data)
        return;
    cvy_team_barrier(member);
    int64_t step = cvy_ceil_div(grid->size.columns, VEC_LANES);
    Range mine = cvy_range_share(grid->size.columns, BLOCK, member->count, member->index);
    for (int64_t c = mine.begin; c < mine.end; c++) {
        const ChannelSums *parts = (const ChannelSums *)sums + c / VEC_LANES;
        int lane = (int)(c % VEC_LANES);
        if (moments.data)
            merge_moments(parts, grid->parts.rows, step, lane, table_row(moments, 0) + c,
                          table_row(moments, 1) + c);
        if (gradients.data)
            merge_gradients(parts, grid->parts.rows, step, lane, table_row(gradients, 0) + c,
                            table_row(gradients, 1) + c);
    }
}
