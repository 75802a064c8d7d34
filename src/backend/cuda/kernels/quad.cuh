/* Four channels of a view whose type is known only at run time. The branches are uniform across a launch, so
 * kernels that take little of a step use this in place of an instance for each type. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

struct Quad {
    float values[QUAD];
};

/* Where a quad lies in a view. */
struct Place {
    int32_t n, y, x;
    int64_t channel;
};

static __host__ __device__ __forceinline__ int64_t quad_count(const View &view) {
    return (int64_t)view.n * view.h * view.w * ((view.c + QUAD - 1) / QUAD);
}

/* A view has fewer than 2^31 pixels. */
DEVICE Place place_of(const View &view, int64_t index) {
    uint64_t quads = (uint64_t)(view.c + QUAD - 1) / QUAD;
    uint32_t pixel = (uint32_t)((uint64_t)index / quads), row = pixel / (uint32_t)view.w;
    uint32_t image = row / (uint32_t)view.h;
    return {(int32_t)image, (int32_t)(row - image * view.h), (int32_t)(pixel - row * view.w),
            (index - (int64_t)(pixel * quads)) * QUAD};
}

DEVICE int64_t offset_of(const View &view, const Place &place) {
    return (((int64_t)place.n * view.h + place.y) * view.w + place.x) * view.stride + place.channel;
}

template <int Type> DEVICE Quad load_typed(const View &view, const Place &place) {
    int64_t offset = offset_of(view, place), present = view.c - place.channel;
    Quad quad = {};
    if (view.is_vectorized && present >= QUAD) {
        Packed<Type, QUAD> packed;
        packed.load(view.data, offset);
        UNROLL for (int i = 0; i < QUAD; i++) quad.values[i] = packed[i];
        return quad;
    }
    UNROLL for (int i = 0; i < QUAD; i++) {
        if (i < present) {
            Packed<Type, 1> packed;
            packed.load(view.data, offset + i);
            quad.values[i] = packed[0];
        }
    }
    return quad;
}

template <int Type> DEVICE void store_typed(const View &view, const Place &place, const Quad &quad) {
    int64_t offset = offset_of(view, place), present = view.c - place.channel;
    if (view.is_vectorized && present >= QUAD) {
        Packed<Type, QUAD> packed = {};
        UNROLL for (int i = 0; i < QUAD; i++) packed.put(i, quad.values[i]);
        packed.store(view.data, offset);
        return;
    }
    UNROLL for (int i = 0; i < QUAD; i++) {
        if (i < present) {
            Packed<Type, 1> packed = {};
            packed.put(0, quad.values[i]);
            packed.store(view.data, offset + i);
        }
    }
}

/* Channels past the view's last read as 0 and are not written. Labels pass through as their bits. */
DEVICE Quad load_quad(const View &view, const Place &place) {
    return view.dtype == DTYPE_BF16  ? load_typed<DTYPE_BF16>(view, place)
           : view.dtype == DTYPE_F16 ? load_typed<DTYPE_F16>(view, place)
           : view.dtype == DTYPE_U8  ? load_typed<DTYPE_U8>(view, place)
                                     : load_typed<DTYPE_F32>(view, place);
}

DEVICE void store_quad(const View &view, const Place &place, const Quad &quad) {
    if (view.dtype == DTYPE_BF16)
        store_typed<DTYPE_BF16>(view, place, quad);
    else if (view.dtype == DTYPE_F16)
        store_typed<DTYPE_F16>(view, place, quad);
    else if (view.dtype == DTYPE_U8)
        store_typed<DTYPE_U8>(view, place, quad);
    else
        store_typed<DTYPE_F32>(view, place, quad);
}

DEVICE Quad load_with_prologue(const View &view, const Place &place, const Affine &coef, bool relu) {
    Quad quad = load_quad(view, place);
    UNROLL for (int i = 0; i < QUAD; i++) {
        int64_t channel = place.channel + i;
        if (coef.scale && channel < view.c)
            quad.values[i] = fmaf(quad.values[i], coef.scale[channel], coef.shift[channel]);
        if (relu)
            quad.values[i] = rectified(quad.values[i]);
    }
    return quad;
}
