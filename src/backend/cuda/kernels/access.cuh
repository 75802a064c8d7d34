/* Reading and writing the channels of a pixel, with the type fixed at compile time or at run time. */
#pragma once

#include <type_traits>

#include "backend/cuda/kernels/common.cuh"

/* The index-th element of a word. */
template <int Type> DEVICE float decode(uint32_t word, int index) {
    if constexpr (Type == DTYPE_F16) {
        __half_raw raw;
        raw.x = (unsigned short)(word >> 16 * index);
        return __half2float(__half(raw));
    } else if constexpr (Type == DTYPE_BF16) {
        return __uint_as_float(index ? word & 0xffff0000u : word << 16);
    } else if constexpr (Type == DTYPE_U8) {
        return (float)(word >> 8 * index & 0xff);
    } else {
        return __uint_as_float(word);
    }
}

/* The word that begins with values[first]. */
template <int Type, int Width> DEVICE uint32_t encode(const Floats<Width> &values, int first) {
    uint32_t word = 0;
    if constexpr (Type == DTYPE_F16) {
        __half2 pair = __floats2half2_rn(values[first], values[first + 1]);
        memcpy(&word, &pair, sizeof word);
    } else if constexpr (Type == DTYPE_BF16) {
        __nv_bfloat162 pair = __floats2bfloat162_rn(values[first], values[first + 1]);
        memcpy(&word, &pair, sizeof word);
    } else if constexpr (Type == DTYPE_U8) {
        EACH(i, 4) word |= (uint32_t)values[first + i] << 8 * i;
    } else {
        word = __float_as_uint(values[first]);
    }
    return word;
}

/* `Width` elements as they lie in memory, moved by one instruction. They stay packed until they are used,
 * which keeps several loads in flight with few registers. */
template <int Type, int Width> struct Packed {
    static constexpr int BYTES = Type == DTYPE_F32 ? 4 : Type == DTYPE_U8 ? 1 : 2, PER_WORD = 4 / BYTES;
    struct alignas(BYTES *Width) Vector {
        uint32_t words[Width / PER_WORD];
    } vector;

    /* A stride passes 32 bits only in a flat range, which is one pixel. */
    static METHOD char *address(const View &view, uint32_t pixel, int64_t channel) {
        return (char *)view.data + channel * BYTES + (uint64_t)pixel * ((uint32_t)view.stride * BYTES);
    }

    static METHOD Packed load(const View &view, uint32_t pixel, int64_t channel) {
        COUNT_ACCESS(sizeof(Vector));
        return {*(const Vector *)address(view, pixel, channel)};
    }

    static METHOD Packed of(const Floats<Width> &values) {
        Packed packed;
        EACH(i, Width / PER_WORD) packed.vector.words[i] = encode<Type>(values, i * PER_WORD);
        return packed;
    }

    METHOD void store(const View &view, uint32_t pixel, int64_t channel) const {
        COUNT_ACCESS(sizeof(Vector));
        *(Vector *)address(view, pixel, channel) = vector;
    }

    /* Bit i of the low byte says whether element i, of 16 bits, is above 0. */
    METHOD uint32_t positive_bits() const {
        uint32_t bits = 0;
        EACH(i, Width / 2) {
            std::conditional_t<Type == DTYPE_F16, __half2, __nv_bfloat162> pair, zeros = {};
            memcpy((void *)&pair, &vector.words[i], sizeof pair);
            bits |= __hgt2_mask(pair, zeros) & 0x20001u << 2 * i;
        }
        return bits | bits >> 16;
    }

    METHOD operator Floats<Width>() const {
        Floats<Width> values;
        EACH(i, Width) values[i] = decode<Type>(vector.words[i / PER_WORD], i % PER_WORD);
        return values;
    }
};

using Quad = Floats<QUAD>;

template <int Type> DEVICE Quad load_typed(const View &view, uint32_t pixel, int64_t channel) {
    using Elements = Packed<Type, QUAD>;
    if (view.has_quads && view.c - channel >= QUAD)
        return Elements::load(view, pixel, channel);
    const char *first = Elements::address(view, pixel, channel);
    COUNT_ACCESS(Elements::BYTES * (view.c - channel < QUAD ? view.c - channel : QUAD));
    Quad quad = {};
    EACH(i, QUAD) {
        if (i < view.c - channel)
            quad[i] = decode<Type>(Elements::BYTES == 4   ? ((const uint32_t *)first)[i]
                                   : Elements::BYTES == 2 ? ((const uint16_t *)first)[i]
                                                          : ((const uint8_t *)first)[i],
                                   0);
    }
    return quad;
}

template <int Type>
DEVICE void store_typed(const View &view, uint32_t pixel, int64_t channel, const Quad &quad) {
    using Elements = Packed<Type, QUAD>;
    const Elements packed = Elements::of(quad);
    if (view.has_quads && view.c - channel >= QUAD)
        return packed.store(view, pixel, channel);
    char *first = Elements::address(view, pixel, channel);
    COUNT_ACCESS(Elements::BYTES * (view.c - channel < QUAD ? view.c - channel : QUAD));
    EACH(i, QUAD) {
        uint32_t bits =
            packed.vector.words[i / Elements::PER_WORD] >> 8 * Elements::BYTES * (i % Elements::PER_WORD);
        if (i >= view.c - channel)
            break;
        if constexpr (Elements::BYTES == 4)
            ((uint32_t *)first)[i] = bits;
        else if constexpr (Elements::BYTES == 2)
            ((uint16_t *)first)[i] = (uint16_t)bits;
        else
            ((uint8_t *)first)[i] = (uint8_t)bits;
    }
}

/* Channels past the view's last read as 0 and are not written. Labels pass through as their bits. The
 * branches are uniform across a launch. */
DEVICE Quad load_quad(const View &view, uint32_t pixel, int64_t channel) {
    return view.dtype == DTYPE_BF16  ? load_typed<DTYPE_BF16>(view, pixel, channel)
           : view.dtype == DTYPE_F16 ? load_typed<DTYPE_F16>(view, pixel, channel)
           : view.dtype == DTYPE_U8  ? load_typed<DTYPE_U8>(view, pixel, channel)
                                     : load_typed<DTYPE_F32>(view, pixel, channel);
}

DEVICE void store_quad(const View &view, uint32_t pixel, int64_t channel, const Quad &quad) {
    if (view.dtype == DTYPE_BF16)
        store_typed<DTYPE_BF16>(view, pixel, channel, quad);
    else if (view.dtype == DTYPE_F16)
        store_typed<DTYPE_F16>(view, pixel, channel, quad);
    else if (view.dtype == DTYPE_U8)
        store_typed<DTYPE_U8>(view, pixel, channel, quad);
    else
        store_typed<DTYPE_F32>(view, pixel, channel, quad);
}
