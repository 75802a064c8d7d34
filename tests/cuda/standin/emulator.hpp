/* CUDA's execution model for a host compiler. Blocks run one after another, and each thread runs ahead to its
 * next barrier, in ascending or descending order. Shared memory starts as NaN in every block. */
#pragma once

#include <vector_types.h>

#undef __launch_bounds__
#define __launch_bounds__(...)
#define UNROLL
#define COUNT_ACCESS(size_bytes) emulator_count(size_bytes)
#define __syncthreads() emulator_barrier(__FILE__, __LINE__)

extern dim3 threadIdx, blockIdx, gridDim;

void emulator_barrier(const char *file, int line);
void emulator_count(int64_t size_bytes);
/* As on the GPU, there is one array for each size. */
float *emulator_shared(int count);

template <int Count> float *shared_floats() {
    return emulator_shared(Count);
}

static inline float __uint_as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t __float_as_uint(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
