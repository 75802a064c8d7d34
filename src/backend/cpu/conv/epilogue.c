#include "backend/cpu/conv/epilogue.h"

#define EACH_ROW VEC_UNROLL for (int i = 0; i < rows; i++)

enum { STREAMING_BYTES = 16 << 20 };

static Operand operand(const NodeSpec *spec, void *const *operands, Role role) {
    return (Operand){cvy_spec_has(spec, role) ? operands[role] : NULL, spec->operands[role].pixel_stride};
}

Epilogue cvy_conv_epilogue(const NodeSpec *spec, void *const *operands, void *sums, const Piece *piece) {
    Epilogue epilogue = {.spec = spec,
                         .result = operand(spec, operands, ROLE_RESULT),
                         .coef = operand(spec, operands, ROLE_COEF),
                         .addend = operand(spec, operands, ROLE_ADDEND),
                         .addend_coef = operand(spec, operands, ROLE_ADDEND_COEF),
                         .gate = operand(spec, operands, ROLE_GATE),
                         .gate_coef = operand(spec, operands, ROLE_GATE_COEF),
                         .bn_input = operand(spec, operands, ROLE_BN_INPUT),
                         .bn_moments = operand(spec, operands, ROLE_BN_MOMENTS),
                         .relu = spec->flags & NODE_RELU,
                         .gate_first = spec->flags & NODE_GATE_BEFORE_ADD,
                         .moments = cvy_spec_has(spec, ROLE_MOMENTS)};
    const TensorSpec *result = &spec->operands[ROLE_RESULT];
    int64_t bytes = cvy_dtype_bytes(result->dtype);
    epilogue.streams =
        TILE_COLUMNS * bytes >= LINE_BYTES && result->dtype == DTYPE_F32 &&
        cvy_spec_pixels(result) * result->c * bytes >= STREAMING_BYTES &&
        ((uintptr_t)epilogue.result.data | (uintptr_t)((result->pixel_stride | result->c) * bytes)) %
                LINE_BYTES ==
            0 &&
        epilogue.result.data != epilogue.addend.data;
    if (epilogue.moments || cvy_spec_has(spec, ROLE_GRAD_SUMS)) {
        epilogue.sums = (ChannelSums *)sums + piece->row_part * cvy_ceil_div(result->c, VEC_LANES);
        for (int64_t column = piece->columns.begin; column < piece->columns.end; column += VEC_LANES)
            epilogue.sums[column / VEC_LANES] = (ChannelSums){0};
    }
    return epilogue;
}

/* A vector of channels in a few pixels. */
typedef struct {
    DType dtype;
    int rows;
    const int64_t *pixels;
    int64_t column;
    VecMask mask;
} Slab;

VEC_INLINE Vec table_row(Slab slab, Operand table, int row) {
    return vec_load_f32((const float *)table.data + row * table.stride + slab.column, slab.mask);
}

VEC_INLINE void apply_coef(Slab slab, Operand coef, Vec *v) {
    const int rows = slab.rows;
    if (coef.data) {
        Vec scale = table_row(slab, coef, 0), shift = table_row(slab, coef, 1);
        EACH_ROW v[i] = vec_fma(v[i], scale, shift);
    }
}

VEC_INLINE void read_slab(Slab slab, Operand tensor, Vec *v) {
    const int rows = slab.rows;
    EACH_ROW v[i] =
        vec_load_as(slab.dtype, tensor.data, slab.pixels[i] * tensor.stride + slab.column, slab.mask);
}

VEC_INLINE void apply_gate(Slab slab, const Epilogue *epilogue, Vec *v) {
    const int rows = slab.rows;
    Vec gate[TILE_ROWS];
    read_slab(slab, epilogue->gate, gate);
    apply_coef(slab, epilogue->gate_coef, gate);
    EACH_ROW v[i] = vec_gate(gate[i], v[i]);
}

VEC_INLINE void add_to_sums(Slab slab, const Epilogue *epilogue, const Vec *v) {
    const int rows = slab.rows;
    ChannelSums *sums = epilogue->sums + (uint64_t)slab.column / VEC_LANES;
    if (epilogue->moments) {
        if (sums->count == 0)
            sums->pivot = v[0];
        Vec pivot = sums->pivot, deviations = vec_zero(), squares = vec_zero();
        EACH_ROW {
            deviations += v[i] - pivot;
            squares = vec_fma(v[i] - pivot, v[i] - pivot, squares);
        }
        sums->deviations += deviations;
        sums->squares += squares;
        sums->count += rows;
    }
    if (epilogue->bn_input.data) {
        Vec input[TILE_ROWS], mean = table_row(slab, epilogue->bn_moments, 0);
        Vec gradients = vec_zero(), products = vec_zero();
        read_slab(slab, epilogue->bn_input, input);
        EACH_ROW {
            gradients += v[i];
            products = vec_fma(v[i], input[i] - mean, products);
        }
        sums->gradients += gradients;
        sums->products += products;
    }
}

/* Each stage is tested once for all rows. */
VEC_INLINE void finish_slab(Slab slab, const Epilogue *epilogue, const float *values, int64_t stride) {
    const int rows = slab.rows;
    Vec v[TILE_ROWS];
    EACH_ROW v[i] = vec_load(values + i * stride);
    apply_coef(slab, epilogue->coef, v);
    if (epilogue->gate.data && epilogue->gate_first)
        apply_gate(slab, epilogue, v);
    if (epilogue->addend.data) {
        Vec addend[TILE_ROWS];
        read_slab(slab, epilogue->addend, addend);
        apply_coef(slab, epilogue->addend_coef, addend);
        EACH_ROW v[i] += addend[i];
    }
    if (epilogue->relu) {
        EACH_ROW v[i] = vec_relu(v[i]);
    }
    if (epilogue->gate.data && !epilogue->gate_first)
        apply_gate(slab, epilogue, v);
    if (epilogue->sums)
        add_to_sums(slab, epilogue, v);
    const Operand result = epilogue->result;
    if (slab.dtype == DTYPE_F32 && epilogue->streams) {
        EACH_ROW vec_stream((float *)result.data + slab.pixels[i] * result.stride + slab.column, v[i]);
    } else {
        EACH_ROW vec_store_as(slab.dtype, result.data, slab.pixels[i] * result.stride + slab.column, v[i],
                              slab.mask);
    }
}

VEC_INLINE void finish_rows(DType dtype, int rows, const Epilogue *epilogue, const float *values,
                            int64_t stride, const int64_t *pixels, Range columns) {
    for (int64_t column = columns.begin; column < columns.end; column += VEC_LANES, values += VEC_LANES) {
        /* Only AVX-512 has masks that cost nothing. */
        VecMask mask = VEC_LANES == BLOCK || rows == 1 ? vec_mask(columns.end - column) : VEC_ALL;
        finish_slab((Slab){dtype, rows, pixels, column, mask}, epilogue, values, stride);
    }
}

VEC_INLINE void finish_as(DType dtype, const Epilogue *epilogue, const float *values, int64_t stride,
                          const int64_t *pixels, int64_t count, Range columns) {
    int64_t i = 0;
    if (VEC_LANES == BLOCK || cvy_range_size(columns) % VEC_LANES == 0)
        for (; i + TILE_ROWS <= count; i += TILE_ROWS)
            finish_rows(dtype, TILE_ROWS, epilogue, values + i * stride, stride, pixels + i, columns);
    for (; i < count; i++)
        finish_rows(dtype, 1, epilogue, values + i * stride, stride, pixels + i, columns);
}

void cvy_conv_finish(const Epilogue *epilogue, const float *values, int64_t stride, const int64_t *pixels,
                     int64_t count, Range columns) {
    DType dtype = epilogue->spec->operands[ROLE_RESULT].dtype;
    if (dtype == DTYPE_F32)
        finish_as(DTYPE_F32, epilogue, values, stride, pixels, count, columns);
    else if (dtype == DTYPE_BF16)
        finish_as(DTYPE_BF16, epilogue, values, stride, pixels, count, columns);
    else
        finish_as(DTYPE_F16, epilogue, values, stride, pixels, count, columns);
}

void cvy_conv_finish_ahead(const Epilogue *epilogue, const int64_t *pixels, int64_t count, Range columns,
                           Lookahead *ahead) {
    Operand touched[4];
    int tensors = 0;
    if (epilogue->addend.data)
        touched[tensors++] = epilogue->addend;
    if (epilogue->gate.data)
        touched[tensors++] = epilogue->gate;
    if (epilogue->bn_input.data && epilogue->bn_input.data != epilogue->gate.data)
        touched[tensors++] = epilogue->bn_input;
    if (!epilogue->streams && epilogue->result.data != epilogue->addend.data)
        touched[tensors++] = epilogue->result;
    int64_t bytes = cvy_dtype_bytes(epilogue->spec->operands[ROLE_RESULT].dtype);
    for (int t = 0; t < tensors; t++)
        for (int64_t i = 0; i < count; i++)
            lookahead_add(ahead,
                          (const char *)touched[t].data +
                              (pixels[i] * touched[t].stride + columns.begin) * bytes,
                          cvy_range_size(columns) * bytes);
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
    Operand moments = operand(spec, operands, ROLE_MOMENTS),
            gradients = operand(spec, operands, ROLE_GRAD_SUMS);
    if (!moments.data && !gradients.data)
        return;
    cvy_team_barrier(member);
    int64_t step = cvy_ceil_div(grid->size.columns, VEC_LANES);
    Range mine = cvy_conv_share(grid->size.columns, BLOCK, member->count, member->index);
    for (int64_t c = mine.begin; c < mine.end; c++) {
        const ChannelSums *parts = (const ChannelSums *)sums + c / VEC_LANES;
        int lane = (int)(c % VEC_LANES);
        if (moments.data)
            merge_moments(parts, grid->parts.rows, step, lane, (float *)moments.data + c,
                          (float *)moments.data + moments.stride + c);
        if (gradients.data)
            merge_gradients(parts, grid->parts.rows, step, lane, (float *)gradients.data + c,
                            (float *)gradients.data + gradients.stride + c);
    }
}
