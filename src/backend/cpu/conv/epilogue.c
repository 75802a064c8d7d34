#include "backend/cpu/conv/epilogue.h"

#define EACH_VECTOR VEC_UNROLL for (int j = 0; j < strip.vectors; j++)

enum { STREAMING_BYTES = 16 << 20 };

static Operand operand(const NodeSpec *spec, void *const *operands, Role role) {
    return (Operand){cvy_spec_has(spec, role) ? operands[role] : NULL, spec->operands[role].pixel_stride};
}

static unsigned stages_of(const NodeSpec *spec) {
    unsigned gate = spec->stages.gate_first ? STAGE_EARLY_GATE : STAGE_LATE_GATE;
    return cvy_spec_has(spec, ROLE_COEF) * STAGE_COEF | cvy_spec_has(spec, ROLE_GATE) * gate |
           cvy_spec_has(spec, ROLE_ADDEND) * STAGE_ADDEND |
           cvy_spec_has(spec, ROLE_ADDEND_COEF) * STAGE_ADDEND_COEF |
           (spec->stages.activation ? STAGE_RELU : 0) | cvy_spec_has(spec, ROLE_GATE_COEF) * STAGE_GATE_COEF |
           cvy_spec_has(spec, ROLE_MOMENTS) * STAGE_MOMENTS |
           cvy_spec_has(spec, ROLE_GRAD_SUMS) * STAGE_GRAD_SUMS;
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
                         .stages = stages_of(spec)};
    const TensorSpec *result = &spec->operands[ROLE_RESULT];
    int64_t bytes = cvy_dtype_bytes(result->dtype);
    /* A narrower tile writes single lines far apart, which are slower streamed. */
    epilogue.streams =
        TILE_COLUMNS * bytes > LINE_BYTES && result->dtype == DTYPE_F32 &&
        cvy_spec_pixels(result) * result->c * bytes >= STREAMING_BYTES &&
        ((uintptr_t)epilogue.result.data | (uintptr_t)((result->pixel_stride | result->c) * bytes)) %
                LINE_BYTES ==
            0 &&
        epilogue.result.data != epilogue.addend.data;
    if (epilogue.stages & (STAGE_MOMENTS | STAGE_GRAD_SUMS)) {
        epilogue.sums = (ChannelSums *)sums + piece->row_part * cvy_ceil_div(result->c, VEC_LANES);
        for (int64_t column = piece->columns.begin; column < piece->columns.end; column += VEC_LANES)
            epilogue.sums[column / VEC_LANES] = (ChannelSums){0};
    }
    return epilogue;
}

/* A few vectors of channels, which keep their tables and sums in registers while the pixels pass. */
typedef struct {
    DType dtype;
    unsigned stages;
    int vectors;
    VecMask mask;
    int64_t column;
} Strip;

typedef struct {
    Vec scale[TILE_VECTORS], shift[TILE_VECTORS];
} Coef;

VEC_INLINE void read_table(Strip strip, unsigned stage, Operand table, int row, Vec *v) {
    EACH_VECTOR v[j] =
        strip.stages & stage
            ? vec_load_f32((const float *)table.data + row * table.stride + strip.column + j * VEC_LANES,
                           strip.mask)
            : vec_zero();
}

VEC_INLINE void read_coef(Strip strip, unsigned stage, Operand table, Coef *coef) {
    read_table(strip, stage, table, 0, coef->scale);
    read_table(strip, stage, table, 1, coef->shift);
}

VEC_INLINE void apply_coef(Strip strip, unsigned stage, const Coef *coef, Vec *v) {
    if (strip.stages & stage) {
        EACH_VECTOR v[j] = vec_fma(v[j], coef->scale[j], coef->shift[j]);
    }
}

VEC_INLINE void *pixel_at(Strip strip, Operand tensor, int64_t pixel) {
    return (char *)tensor.data + (pixel * tensor.stride + strip.column) * cvy_dtype_bytes(strip.dtype);
}

VEC_INLINE void read_pixel(Strip strip, Operand tensor, int64_t pixel, Vec *v) {
    const void *from = pixel_at(strip, tensor, pixel);
    EACH_VECTOR v[j] = vec_load_as(strip.dtype, from, j * VEC_LANES, strip.mask);
}

VEC_INLINE void write_pixel(Strip strip, Operand tensor, int64_t pixel, bool streams, const Vec *v) {
    void *to = pixel_at(strip, tensor, pixel);
    if (strip.dtype == DTYPE_F32 && streams) {
        EACH_VECTOR vec_stream((float *)to + j * VEC_LANES, v[j]);
    } else {
        EACH_VECTOR vec_store_as(strip.dtype, to, j * VEC_LANES, v[j], strip.mask);
    }
}

VEC_INLINE void apply_gate(Strip strip, unsigned stage, Operand tensor, const Coef *coef, int64_t pixel,
                           Vec *v) {
    if (strip.stages & stage) {
        Vec gate[TILE_VECTORS];
        read_pixel(strip, tensor, pixel, gate);
        apply_coef(strip, STAGE_GATE_COEF, coef, gate);
        EACH_VECTOR v[j] = vec_gate(gate[j], v[j]);
    }
}

VEC_INLINE void add_to_sums(Strip strip, const ChannelSums *parts, int64_t count, ChannelSums *all) {
    ChannelSums *sums = all + (uint64_t)strip.column / VEC_LANES;
    EACH_VECTOR {
        if (strip.stages & STAGE_MOMENTS) {
            sums[j].pivot = parts[j].pivot;
            sums[j].deviations += parts[j].deviations;
            sums[j].squares += parts[j].squares;
            sums[j].count += count;
        }
        if (strip.stages & STAGE_GRAD_SUMS) {
            sums[j].gradients += parts[j].gradients;
            sums[j].products += parts[j].products;
        }
    }
}

typedef struct {
    const float *values;
    int64_t stride;
    const int64_t *pixels;
    int64_t count;
} Pixels;

VEC_INLINE void finish_strip(Strip strip, const Epilogue *epilogue, Pixels batch) {
    const Operand result = epilogue->result, addend = epilogue->addend, gate = epilogue->gate,
                  bn_input = epilogue->bn_input;
    const bool streams = epilogue->streams;
    Coef coef, addend_coef, gate_coef;
    Vec mean[TILE_VECTORS];
    ChannelSums sums[TILE_VECTORS];
    read_coef(strip, STAGE_COEF, epilogue->coef, &coef);
    read_coef(strip, STAGE_ADDEND_COEF, epilogue->addend_coef, &addend_coef);
    read_coef(strip, STAGE_GATE_COEF, epilogue->gate_coef, &gate_coef);
    read_table(strip, STAGE_GRAD_SUMS, epilogue->bn_moments, 0, mean);
    EACH_VECTOR sums[j].pivot = sums[j].deviations = sums[j].squares = sums[j].gradients = sums[j].products =
        vec_zero();
    bool has_pivot = false;
    if (strip.stages & STAGE_MOMENTS) {
        const ChannelSums *earlier = epilogue->sums + (uint64_t)strip.column / VEC_LANES;
        has_pivot = earlier->count > 0;
        EACH_VECTOR sums[j].pivot = earlier[j].pivot;
    }

    for (int64_t i = 0; i < batch.count; i++) {
        const int64_t pixel = batch.pixels[i];
        Vec v[TILE_VECTORS], other[TILE_VECTORS];
        EACH_VECTOR v[j] = vec_load(batch.values + i * batch.stride + j * VEC_LANES);
        apply_coef(strip, STAGE_COEF, &coef, v);
        apply_gate(strip, STAGE_EARLY_GATE, gate, &gate_coef, pixel, v);
        if (strip.stages & STAGE_ADDEND) {
            read_pixel(strip, addend, pixel, other);
            apply_coef(strip, STAGE_ADDEND_COEF, &addend_coef, other);
            EACH_VECTOR v[j] += other[j];
        }
        if (strip.stages & STAGE_RELU) {
            EACH_VECTOR v[j] = vec_relu(v[j]);
        }
        apply_gate(strip, STAGE_LATE_GATE, gate, &gate_coef, pixel, v);
        if (strip.stages & STAGE_MOMENTS) {
            if (__builtin_expect(!has_pivot, 0)) {
                EACH_VECTOR sums[j].pivot = v[j];
                has_pivot = true;
            }
            EACH_VECTOR other[j] = v[j] - sums[j].pivot;
            EACH_VECTOR sums[j].deviations += other[j];
            EACH_VECTOR sums[j].squares = vec_fma(other[j], other[j], sums[j].squares);
        }
        if (strip.stages & STAGE_GRAD_SUMS) {
            read_pixel(strip, bn_input, pixel, other);
            EACH_VECTOR sums[j].gradients += v[j];
            EACH_VECTOR sums[j].products = vec_fma(v[j], other[j] - mean[j], sums[j].products);
        }
        write_pixel(strip, result, pixel, streams, v);
    }
    if (strip.stages & (STAGE_MOMENTS | STAGE_GRAD_SUMS))
        add_to_sums(strip, sums, batch.count, epilogue->sums);
}

/* The stages that training uses most get loops of their own. */
VEC_INLINE void finish_whole_strip(DType dtype, int vectors, const Epilogue *epilogue, Pixels batch,
                                   int64_t column) {
    enum {
        THROUGH_NORM = STAGE_LATE_GATE | STAGE_GATE_COEF | STAGE_GRAD_SUMS,
        THROUGH_JOIN = STAGE_ADDEND | STAGE_LATE_GATE | STAGE_GRAD_SUMS
    };
    if (epilogue->stages == STAGE_MOMENTS)
        finish_strip((Strip){dtype, STAGE_MOMENTS, vectors, VEC_ALL, column}, epilogue, batch);
    else if (epilogue->stages == THROUGH_NORM)
        finish_strip((Strip){dtype, THROUGH_NORM, vectors, VEC_ALL, column}, epilogue, batch);
    else if (epilogue->stages == THROUGH_JOIN)
        finish_strip((Strip){dtype, THROUGH_JOIN, vectors, VEC_ALL, column}, epilogue, batch);
    else
        finish_strip((Strip){dtype, epilogue->stages, vectors, VEC_ALL, column}, epilogue, batch);
}

VEC_INLINE void finish_as(DType dtype, bool is_tuned, const Epilogue *epilogue, Pixels batch, Range columns) {
    int64_t column = columns.begin;
    for (; is_tuned && column + TILE_COLUMNS <= columns.end;
         column += TILE_COLUMNS, batch.values += TILE_COLUMNS)
        finish_whole_strip(dtype, TILE_VECTORS, epilogue, batch, column);
    for (; is_tuned && column + VEC_LANES <= columns.end; column += VEC_LANES, batch.values += VEC_LANES)
        finish_whole_strip(dtype, 1, epilogue, batch, column);
    for (; column < columns.end; column += VEC_LANES, batch.values += VEC_LANES)
        finish_strip((Strip){dtype, epilogue->stages, 1, vec_mask(columns.end - column), column}, epilogue,
                     batch);
}

void cvy_conv_finish(const Epilogue *epilogue, const float *values, int64_t stride, const int64_t *pixels,
                     int64_t count, Range columns) {
    const Pixels batch = {values, stride, pixels, count};
    DType dtype = epilogue->spec->operands[ROLE_RESULT].dtype;
    if (dtype == DTYPE_F32)
        finish_as(DTYPE_F32, true, epilogue, batch, columns);
    else if (dtype == DTYPE_BF16)
        finish_as(DTYPE_BF16, true, epilogue, batch, columns);
    else
        finish_as(DTYPE_F16, false, epilogue, batch, columns);
}

void cvy_conv_finish_ahead(const Epilogue *epilogue, Range pixels, Range columns, Lookahead *ahead) {
    const TensorSpec *shapes = epilogue->spec->operands;
    if (epilogue->addend.data)
        lookahead_add_pixels(ahead, &shapes[ROLE_ADDEND], epilogue->addend.data, pixels, columns);
    if (epilogue->gate.data)
        lookahead_add_pixels(ahead, &shapes[ROLE_GATE], epilogue->gate.data, pixels, columns);
    if (epilogue->bn_input.data && epilogue->bn_input.data != epilogue->gate.data)
        lookahead_add_pixels(ahead, &shapes[ROLE_BN_INPUT], epilogue->bn_input.data, pixels, columns);
    if (!epilogue->streams && epilogue->result.data != epilogue->addend.data)
        lookahead_add_pixels(ahead, &shapes[ROLE_RESULT], epilogue->result.data, pixels, columns);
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
