/* What all kernels share. A host compiler builds the same source against the tests' emulator. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <string.h>

#include "backend/cuda/kernels/kernels.h"

#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#define COUNT_ACCESS(size_bytes) /* only the emulator does */

template <int Count> __device__ __forceinline__ float *shared_floats() {
    __shared__ float memory[Count];
    return memory;
}
#else
#include "cuda/standin/emulator.hpp"
#endif

#define METHOD __device__ __forceinline__
#define DEVICE static METHOD
#define KERNEL static __global__ void __launch_bounds__(BLOCK_THREADS, 2)
#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)

/* For kernels that take one item a thread, and loop where there are more. */
#define FOR_EACH_ITEM(index, count)                                                                          \
    for (int64_t index = (int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x; index < (count);                 \
         index += (int64_t)gridDim.x * BLOCK_THREADS)

/* Neighbouring channels of one pixel, in registers. */
template <int Width> struct Floats {
    float values[Width];

    METHOD float &operator[](int i) {
        return values[i];
    }
    METHOD float operator[](int i) const {
        return values[i];
    }
};

/* Unlike fmaxf, this keeps a NaN. */
DEVICE float rectified(float value) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(value));
    return value;
#else
    return value < 0.0f ? 0.0f : value;
#endif
}

DEVICE float *floats_of(const KernelArgs &args, Role role) {
    return (float *)args.operands[role].data;
}

DEVICE float &cell(const KernelArgs &args, Role table, int64_t row, int64_t channel) {
    return floats_of(args, table)[row * args.operands[table].stride + channel];
}

DEVICE bool step_is_finite(const KernelArgs &args) {
    const float *summary = floats_of(args, ROLE_SUMMARY);
    return fabsf(summary[SUMMARY_GRAD_SQUARES]) < INFINITY && fabsf(summary[SUMMARY_LOSS]) < INFINITY;
}

/* The sum over the block, in every thread. All threads must call it. */
DEVICE float block_sum(float value) {
    constexpr int SIDE = 16;
    static_assert(SIDE * SIDE == BLOCK_THREADS, "the block is summed as a square");
    float *values = shared_floats<BLOCK_THREADS + SIDE>(), *columns = values + BLOCK_THREADS;
    values[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < SIDE) {
        float column = 0.0f;
        for (int i = 0; i < SIDE; i++)
            column += values[i * SIDE + threadIdx.x];
        columns[threadIdx.x] = column;
    }
    __syncthreads();
    float total = 0.0f;
    for (int i = 0; i < SIDE; i++)
        total += columns[i];
    return total;
}
