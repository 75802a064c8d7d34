#include "base/dtype.h"

#include <math.h>

typedef union {
    float value;
    uint32_t bits;
} FloatBits;

const char *cvy_dtype_name(DType dtype) {
    static const char *const names[] = {"none", "f32", "bf16", "f16", "u8", "i32"};
    return names[dtype];
}

uint16_t cvy_bf16_from_float(float value) {
    uint32_t bits = (FloatBits){value}.bits;
    if (isnan(value))
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

float cvy_bf16_to_float(uint16_t bits) {
    return (FloatBits){.bits = (uint32_t)bits << 16}.value;
}

uint16_t cvy_f16_from_float(float value) {
    uint32_t sign = (FloatBits){value}.bits >> 16 & 0x8000;
    FloatBits magnitude = {fabsf(value)};
    if (isnan(value))
        return (uint16_t)(sign | 0x7e00);
    if (magnitude.value >= 65520.0f)
        return (uint16_t)(sign | 0x7c00);
    if (magnitude.value < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude.value * 0x1p24f));
    uint32_t rebiased = magnitude.bits - ((127u - 15u) << 23);
    return (uint16_t)(sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13);
}

float cvy_f16_to_float(uint16_t bits) {
    uint32_t exponent = bits >> 10 & 31, fraction = bits & 0x3ff;
    FloatBits result = {(float)fraction * 0x1p-24f};
    if (exponent > 0)
        result.bits = (exponent == 31 ? 255 : exponent + 127 - 15) << 23 | fraction << 13;
    return bits & 0x8000 ? -result.value : result.value;
}

float cvy_element_load(DType dtype, const void *data, int64_t index) {
    switch (dtype) {
    case DTYPE_BF16:
        return cvy_bf16_to_float(((const uint16_t *)data)[index]);
    case DTYPE_F16:
        return cvy_f16_to_float(((const uint16_t *)data)[index]);
    case DTYPE_U8:
        return ((const uint8_t *)data)[index];
    case DTYPE_I32:
        return (float)((const int32_t *)data)[index];
    default:
        return ((const float *)data)[index];
    }
}

void cvy_element_store(DType dtype, void *data, int64_t index, float value) {
    switch (dtype) {
    case DTYPE_BF16:
        ((uint16_t *)data)[index] = cvy_bf16_from_float(value);
        break;
    case DTYPE_F16:
        ((uint16_t *)data)[index] = cvy_f16_from_float(value);
        break;
    case DTYPE_U8:
        ((uint8_t *)data)[index] = (uint8_t)value;
        break;
    case DTYPE_I32:
        ((int32_t *)data)[index] = (int32_t)value;
        break;
    default:
        ((float *)data)[index] = value;
    }
}

float cvy_element_round(DType dtype, float value) {
    if (dtype == DTYPE_BF16)
        return cvy_bf16_to_float(cvy_bf16_from_float(value));
    return dtype == DTYPE_F16 ? cvy_f16_to_float(cvy_f16_from_float(value)) : value;
}
