/* Ops that work element by element. */
#include "backend/cpu/kernels/feed.h"

enum { FLAT_UNIT = 64 };

/* Whether no operand has gaps and no stage depends on the channel, so that all is as one long pixel. */
static bool is_flat(const NodeSpec *spec) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        const TensorSpec *tensor = &spec->operands[role];
        bool is_map = ROLE_BIT(role) & (X_TO_RESULT | HAS(ADDEND) | HAS(GATE));
        if (cvy_spec_has(spec, role) &&
            (!is_map || (tensor->pixel_stride != tensor->c && cvy_spec_pixels(tensor) > 1)))
            return false;
    }
    return true;
}

static VectorPlan plan_map(const NodeSpec *spec) {
    return (VectorPlan){(is_flat(spec) ? by_elements : by_pixels)(spec).threads,
                        cvy_spec_features(spec) & ANY_SUMS ? SUM_ROWS : 0};
}

static void run_map(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *extent = extent_of(call->spec);
    Feed feed = cvy_feed_begin(call, member);
    Range pixels = share_of(cvy_spec_pixels(extent), 1, member);
    if (is_flat(call->spec)) {
        pixels = (Range){0, 1};
        feed.channels = share_of(element_count(extent), FLAT_UNIT, member);
    }
    cvy_feed(&feed, view_of(call, ROLE_X), pixels.begin, pixels);
    cvy_feed_end(&feed, call, member);
}

static VectorPlan plan_flat(const NodeSpec *spec) {
    return is_flat(spec) ? by_elements(spec) : (VectorPlan){0};
}

static void run_normalize_image(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    View x = view_of(call, ROLE_X), result = view_of(call, ROLE_RESULT);
    /* The pattern of three channels repeats after three vectors. */
    float scales[3 * VEC_LANES], shifts[3 * VEC_LANES];
    for (int i = 0; i < 3 * VEC_LANES; i++) {
        scales[i] = call->spec->attributes.image.scale[i % 3];
        shifts[i] = call->spec->attributes.image.shift[i % 3];
    }
    Range range = share_of(element_count(&call->spec->operands[ROLE_X]), 3 * FLAT_UNIT, member);
    for (int64_t i = range.begin, phase = 0; i < range.end; i += VEC_LANES) {
        VecMask mask = vec_mask(range.end - i);
        Vec value = x.dtype == DTYPE_U8 ? vec_load_u8((const uint8_t *)x.data + i, mask)
                                        : vec_load_f32((const float *)x.data + i, mask);
        value = vec_fma(value, vec_load(scales + phase), vec_load(shifts + phase));
        vec_store_as(result.dtype, result.data, i, value, mask);
        phase = phase == 2 * VEC_LANES ? 0 : phase + VEC_LANES;
    }
}

static void run_dropout(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *shape = extent_of(call->spec);
    const Attributes attributes = call->spec->attributes;
    const uint32_t *keys = call->operands[ROLE_INDICES];
    const View x = view_of(call, ROLE_X), result = view_of(call, ROLE_RESULT);
    const Range pixels = share_of(cvy_spec_pixels(shape), 1, member);
    for (int64_t pixel = pixels.begin, area = shape->h * shape->w; pixel < pixels.end; pixel++)
        for (int64_t c = 0, first = pixel % area * shape->c, image = pixel / area; c < shape->c;
             c += VEC_LANES) {
            float factors[VEC_LANES];
            for (int lane = 0; lane < VEC_LANES; lane++)
                factors[lane] = cvy_dropout_factor(&attributes, keys[image], (uint32_t)(first + c) + lane);
            VecMask mask = vec_mask(shape->c - c);
            Vec value = x.data ? vec_load_as(x.dtype, x.data, pixel * x.stride + c, mask) : vec_splat(1);
            vec_store_as(result.dtype, result.data, pixel * result.stride + c, value * vec_load(factors),
                         mask);
        }
}

static int64_t matrix_count(const NodeSpec *spec) {
    return element_count(&spec->operands[ROLE_X]) / spec->attributes.transpose.rows /
           spec->attributes.transpose.columns;
}

static VectorPlan plan_transpose(const NodeSpec *spec) {
    return (VectorPlan){matrix_count(spec)};
}

/* On either side, a matrix is one pixel or its rows are pixels. */
static void run_transpose(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *x = &call->spec->operands[ROLE_X], *result = &call->spec->operands[ROLE_RESULT];
    const int64_t rows = call->spec->attributes.transpose.rows,
                  columns = call->spec->attributes.transpose.columns;
    const int64_t from_step = x->c == columns ? x->pixel_stride : columns;
    const int64_t to_step = result->c == rows ? result->pixel_stride : rows;
    const Range matrices = share_of(matrix_count(call->spec), 1, member);
    const void *source = call->operands[ROLE_X];
    void *target = call->operands[ROLE_RESULT];
    for (int64_t matrix = matrices.begin; matrix < matrices.end; matrix++) {
        const int64_t from = matrix * rows * columns / x->c * x->pixel_stride;
        const int64_t to = matrix * rows * columns / result->c * result->pixel_stride;
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; x->dtype == DTYPE_F32 && column < columns; column++)
                ((float *)target)[to + column * to_step + row] =
                    ((const float *)source)[from + row * from_step + column];
            for (int64_t column = 0; x->dtype != DTYPE_F32 && column < columns; column++)
                ((uint16_t *)target)[to + column * to_step + row] =
                    ((const uint16_t *)source)[from + row * from_step + column];
        }
    }
}

static void run_zero(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *result = &call->spec->operands[ROLE_RESULT];
    Range bytes = share_of(element_count(result) * cvy_dtype_bytes(result->dtype), FLAT_UNIT, member);
    memset((char *)call->operands[ROLE_RESULT] + bytes.begin, 0, (size_t)(bytes.end - bytes.begin));
}

const VectorKernel FAMILY(maps)[] = {{OP_MAP, X_TO_RESULT | CPU_EPILOGUE, run_map, plan_map},
                                     {OP_NORMALIZE_IMAGE, X_TO_RESULT, run_normalize_image, plan_flat},
                                     {OP_TRANSPOSE, X_TO_RESULT, run_transpose, plan_transpose},
                                     {OP_DROPOUT, X_TO_RESULT | HAS(INDICES), run_dropout, by_pixels},
                                     {OP_ZERO, HAS(RESULT), run_zero, by_elements},
                                     {0}};
