#include "backend/cpu/stages/unpack.h"

VEC_INLINE void unpack_strip(const View *map, const Prologue *prologue, Strip at, float *to, int64_t stride) {
    Vec v[STRIP];
    strip_load(map, at, v);
    apply_prologue(prologue, at, v);
    EACH_VALUE(i, at) vec_store(to + i * (at.of_pixels ? stride : VEC_LANES), v[i]);
}

VEC_INLINE void unpack_as(DType dtype, Features features, View map, const Prologue *restrict prologue,
                          int64_t image, Range pixels, Range channels, float *to, int64_t stride) {
    const int64_t wide_end = channels.end - cvy_range_size(channels) % (STRIP * VEC_LANES);
    map.prefetch_bytes = 0;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += STRIP, to += STRIP * stride) {
        const int64_t count = cvy_min(STRIP, pixels.end - pixel);
        for (int64_t i = 0; i < count; i++)
            for (int64_t c = channels.begin; c < wide_end; c += STRIP * VEC_LANES)
                unpack_strip(&map, prologue,
                             (Strip){STRIP, false, dtype, features, VEC_ALL, image, pixel + i, c},
                             to + i * stride + c - channels.begin, 0);
        int64_t c = wide_end;
        for (; count == STRIP && c + VEC_LANES <= channels.end; c += VEC_LANES)
            unpack_strip(&map, prologue, (Strip){STRIP, true, dtype, features, VEC_ALL, image, pixel, c},
                         to + c - channels.begin, stride);
        for (; c < channels.end; c += VEC_LANES)
            for (int64_t i = 0; i < count; i++)
                unpack_strip(
                    &map, prologue,
                    (Strip){1, false, dtype, features, vec_mask(channels.end - c), image, pixel + i, c},
                    to + i * stride + c - channels.begin, 0);
    }
}

void cvy_unpack(const View *map, const Prologue *prologue, Range pixels, Range channels, float *to,
                int64_t stride) {
    const Features features = prologue->features;
    while (pixels.begin < pixels.end) {
        Range part = pixels;
        int64_t image = 0;
        if (features & HAS(X_SCALE)) {
            image = pixels.begin / prologue->image_pixels;
            part.end = cvy_min(pixels.end, (image + 1) * prologue->image_pixels);
        }
        if (map->dtype == DTYPE_F32 && !features)
            unpack_as(DTYPE_F32, 0, *map, prologue, image, part, channels, to, stride);
        else if (map->dtype == DTYPE_F32 && features == PLAIN_PROLOGUE)
            unpack_as(DTYPE_F32, PLAIN_PROLOGUE, *map, prologue, image, part, channels, to, stride);
        else
            unpack_as(DTYPE_NONE, features, *map, prologue, image, part, channels, to, stride);
        to += cvy_range_size(part) * stride;
        pixels.begin = part.end;
    }
}
