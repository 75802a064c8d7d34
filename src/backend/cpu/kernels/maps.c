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

VEC_INLINE void add_bias(const void *context, Strip at) {
    const View *x = context, *bias = x + 1, *result = x + 2;
    Vec values[STRIP];
    strip_load(x, at, values);
    EACH_VALUE(i, at) values[i] += strip_coefficient(bias, 0, at, i);
    strip_store(result, at, values);
}

static void run_bias(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *x = &call->spec->operands[ROLE_X];
    View views[] = {view_of(call, ROLE_X), view_of(call, ROLE_WEIGHT), view_of(call, ROLE_RESULT)};
    for_each_strip((Strip){0}, share_of(cvy_spec_pixels(x), 1, member), (Range){0, x->c}, add_bias, views);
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

static void run_bias_grad(void *context, const TeamMember *member) {
    (void)member;
    const VectorCall *call = context;
    const TensorSpec *shape = &call->spec->operands[ROLE_X];
    View x = view_of(call, ROLE_X);
    float *target = call->operands[ROLE_TARGET];
    for (int64_t c = 0; c < shape->c; c += VEC_LANES) {
        VecMask mask = vec_mask(shape->c - c);
        Vec sum = vec_zero();
        for (int64_t pixel = 0; pixel < cvy_spec_pixels(shape); pixel++)
            sum += vec_load_as(x.dtype, x.data, pixel * x.stride + c, mask);
        vec_store_f32(target + c, vec_load_f32(target + c, mask) + sum, mask);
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

static void run_zero(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *result = &call->spec->operands[ROLE_RESULT];
    Range bytes = share_of(element_count(result) * cvy_dtype_bytes(result->dtype), FLAT_UNIT, member);
    memset((char *)call->operands[ROLE_RESULT] + bytes.begin, 0, (size_t)(bytes.end - bytes.begin));
}

const VectorKernel FAMILY(maps)[] = {{OP_MAP, X_TO_RESULT | CPU_EPILOGUE, run_map, plan_map},
                                     {OP_NORMALIZE_IMAGE, X_TO_RESULT, run_normalize_image, plan_flat},
                                     {OP_BIAS, X_TO_RESULT | HAS(WEIGHT), run_bias, by_pixels},
                                     {OP_BIAS_GRAD, X_TO_TARGET, run_bias_grad},
                                     {OP_DROPOUT, X_TO_RESULT | HAS(INDICES), run_dropout, by_pixels},
                                     {OP_ZERO, HAS(RESULT), run_zero, by_elements},
                                     {0}};
