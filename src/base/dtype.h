/* Element types, and portable conversions that round to nearest even. */
#pragma once

#include <stdint.h>

typedef enum { DTYPE_NONE, DTYPE_F32, DTYPE_BF16, DTYPE_F16, DTYPE_U8, DTYPE_I32 } DType;

static inline int64_t cvy_dtype_bytes(DType dtype) {
    return dtype == DTYPE_U8 ? 1 : dtype == DTYPE_BF16 || dtype == DTYPE_F16 ? 2 : 4;
}

const char *cvy_dtype_name(DType dtype);

uint16_t cvy_bf16_from_float(float value);
float cvy_bf16_to_float(uint16_t bits);
uint16_t cvy_f16_from_float(float value);
float cvy_f16_to_float(uint16_t bits);

float cvy_element_load(DType dtype, const void *data, int64_t index);
void cvy_element_store(DType dtype, void *data, int64_t index, float value);
/* What `value` reads back as after being stored. */
float cvy_element_round(DType dtype, float value);
