/* Ops that work element by element. */
#include "backend/cpu/kernels/epilogue.h"

enum { FLAT_UNIT = 64 };

/* Treats the elements of dense tensors as pixels of one vector each, and the remainder as a narrower one. */
static void map_flat(Epilogue *epilogue, View x, Range elements) {
    x.stride = epilogue->addend.stride = epilogue->gate.stride = epilogue->result.stride = VEC_LANES;
    Range whole = {elements.begin / VEC_LANES, elements.end / VEC_LANES};
    epilogue->channels = VEC_LANES;
    cvy_epilogue_feed(epilogue, x, whole.begin, whole);
    epilogue->channels = elements.begin < elements.end ? elements.end % VEC_LANES : 0;
    cvy_epilogue_feed(epilogue, x, whole.end, (Range){whole.end, whole.end + 1});
}

void TASK(map)(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *extent = cvy_vector_extent(call->spec);
    Epilogue epilogue = cvy_epilogue_begin(call, member);
    if (cvy_vector_is_flat(call->spec)) {
        map_flat(&epilogue, view_of(call, ROLE_X),
                 aligned_share_of(element_count(extent), FLAT_UNIT, member));
    } else {
        Range pixels = share_of(cvy_spec_pixels(extent), member);
        cvy_epilogue_feed(&epilogue, view_of(call, ROLE_X), pixels.begin, pixels);
    }
    cvy_epilogue_end(&epilogue, call, member);
}

void TASK(normalize_image)(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    View x = view_of(call, ROLE_X), result = view_of(call, ROLE_RESULT);
    /* The pattern of three channels repeats after three vectors. */
    float scales[3 * VEC_LANES], shifts[3 * VEC_LANES];
    for (int i = 0; i < 3 * VEC_LANES; i++) {
        scales[i] = call->spec->attributes.image.scale[i % 3];
        shifts[i] = call->spec->attributes.image.shift[i % 3];
    }
    Range range = aligned_share_of(element_count(&call->spec->operands[ROLE_X]), 3 * FLAT_UNIT, member);
    for (int64_t i = range.begin, phase = 0; i < range.end; i += VEC_LANES) {
        VecMask mask = vec_mask(range.end - i);
        Vec value = x.dtype == DTYPE_U8 ? vec_load_u8((const uint8_t *)x.data + i, mask)
                                        : vec_load_f32((const float *)x.data + i, mask);
        value = vec_fma(value, vec_load(scales + phase), vec_load(shifts + phase));
        vec_store_as(result.dtype, result.data, i, value, mask);
        phase = phase == 2 * VEC_LANES ? 0 : phase + VEC_LANES;
    }
}

void TASK(bias_grad)(void *context, const TeamMember *member) {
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

void TASK(zero)(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const TensorSpec *result = &call->spec->operands[ROLE_RESULT];
    Range bytes = aligned_share_of(element_count(result) * cvy_dtype_bytes(result->dtype), FLAT_UNIT, member);
    memset((char *)call->operands[ROLE_RESULT] + bytes.begin, 0, (size_t)(bytes.end - bytes.begin));
}
