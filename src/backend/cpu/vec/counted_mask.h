/* Masks for the sets that have no cheap ones: a count of lanes, and a copy where it is not all of them. */
#pragma once

typedef int VecMask;

VEC_INLINE VecMask vec_mask(int64_t count) {
    return count >= VEC_LANES ? VEC_LANES : count <= 0 ? 0 : (int)count;
}

/* Fills the vector at `to`, whose lanes have `lane_bytes` each. */
VEC_INLINE void vec_read_lanes(void *to, const void *from, size_t lane_bytes, VecMask mask) {
    if (__builtin_expect(mask == VEC_LANES, 1)) {
        memcpy(to, from, lane_bytes * VEC_LANES);
    } else {
        unsigned char lanes[sizeof(Vec)] = {0};
        memcpy(lanes, from, lane_bytes * (size_t)(mask & (VEC_LANES - 1)));
        memcpy(to, lanes, lane_bytes * VEC_LANES);
    }
}

VEC_INLINE void vec_write_lanes(void *to, const void *from, size_t lane_bytes, VecMask mask) {
    if (__builtin_expect(mask == VEC_LANES, 1)) {
        memcpy(to, from, lane_bytes * VEC_LANES);
    } else {
        unsigned char lanes[sizeof(Vec)];
        memcpy(lanes, from, lane_bytes * VEC_LANES);
        memcpy(to, lanes, lane_bytes * (size_t)(mask & (VEC_LANES - 1)));
    }
}

typedef uint16_t VecHalves __attribute__((vector_size(VEC_LANES * 2)));
typedef uint8_t VecBytes __attribute__((vector_size(VEC_LANES)));
typedef int32_t VecInts __attribute__((vector_size(VEC_LANES * 4)));

VEC_INLINE VecHalves vec_read_halves(const uint16_t *from, VecMask mask) {
    VecHalves halves;
    vec_read_lanes(&halves, from, 2, mask);
    return halves;
}

VEC_INLINE void vec_write_halves(uint16_t *to, VecHalves halves, VecMask mask) {
    vec_write_lanes(to, &halves, 2, mask);
}

VEC_INLINE Vec vec_load_u8(const uint8_t *from, VecMask mask) {
    VecBytes bytes;
    vec_read_lanes(&bytes, from, 1, mask);
    return __builtin_convertvector(__builtin_convertvector(bytes, VecInts), Vec);
}

VEC_INLINE void vec_store_u8(uint8_t *to, Vec v, VecMask mask) {
    /* Adding 2^23 leaves the rounded value in the low bits. */
    VecBytes bytes = __builtin_convertvector((VecBits)(v + 0x1p23f), VecBytes);
    vec_write_lanes(to, &bytes, 1, mask);
}

VEC_INLINE Vec vec_gate(Vec g, Vec v) {
    return (Vec)((VecBits)(g > 0) & (VecBits)v);
}
