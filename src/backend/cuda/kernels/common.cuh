/* What all kernels share: launching, and reading and writing elements. A host compiler builds the same source
 * against the tests' emulator. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <string.h>

#include "backend/cuda/kernels/kernels.h"

#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")

template <class Args> cudaError_t launch(void (*kernel)(Args), dim3 grid, Args args, cudaStream_t stream) {
    void *arguments[] = {&args};
    return cudaLaunchKernel((const void *)kernel, grid, dim3(BLOCK_THREADS), arguments, 0, stream);
}

template <int Count> __device__ __forceinline__ float *shared_floats() {
    __shared__ float memory[Count];
    return memory;
}
#else
#include "cuda/standin/emulator.hpp"
#endif

#define DEVICE static __device__ __forceinline__
#define KERNEL static __global__ void __launch_bounds__(BLOCK_THREADS, 2)

template <class... Kernels> cudaError_t load_kernels(Kernels *...kernels) {
    cudaFuncAttributes attributes;
    cudaError_t status = cudaSuccess;
    ((status = status != cudaSuccess ? status : cudaFuncGetAttributes(&attributes, (const void *)kernels)),
     ...);
    return status;
}

/* For kernels that take one item a thread, and loop where there are more. */
static inline dim3 blocks_for(int64_t items) {
    int64_t blocks = (items + BLOCK_THREADS - 1) / BLOCK_THREADS;
    return dim3((unsigned)(blocks < 16 * MAX_BLOCKS ? blocks : 16 * MAX_BLOCKS));
}

#define FOR_EACH_ITEM(index, count)                                                                          \
    for (int64_t index = (int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x; index < (count);                 \
         index += (int64_t)gridDim.x * BLOCK_THREADS)

/* Unlike fmaxf, this keeps a NaN. */
DEVICE float rectified(float value) {
    return value < 0.0f ? 0.0f : value;
}

DEVICE bool step_is_finite(const float *summary) {
    return fabsf(summary[SUMMARY_GRAD_SQUARES]) < INFINITY && fabsf(summary[SUMMARY_LOSS]) < INFINITY;
}

template <int Type> DEVICE float decode(uint32_t bits) {
    if constexpr (Type == DTYPE_F16) {
        __half_raw raw;
        raw.x = (unsigned short)bits;
        return __half2float(__half(raw));
    } else if constexpr (Type == DTYPE_U8) {
        return (float)(bits & 0xff);
    } else {
        return __uint_as_float(Type == DTYPE_BF16 ? bits << 16 : bits);
    }
}

template <int Type> DEVICE uint32_t encode(float value) {
    if constexpr (Type == DTYPE_F16)
        return __half_raw(__float2half_rn(value)).x;
    else if constexpr (Type == DTYPE_BF16)
        return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
    else if constexpr (Type == DTYPE_U8)
        return (uint32_t)value;
    else
        return __float_as_uint(value);
}

/* `Width` neighbouring elements as they lie in memory, moved by one instruction. They stay packed until they
 * are used, which keeps several loads in flight with few registers. */
template <int Type, int Width> struct Packed {
    static constexpr int BYTES = Type == DTYPE_F32 ? 4 : Type == DTYPE_U8 ? 1 : 2, PER_WORD = 4 / BYTES;
    struct alignas(BYTES *QUAD) Vector {
        uint32_t words[BYTES];
    };
    Vector vector;

    __device__ __forceinline__ void load(const void *data, int64_t index) {
        const char *address = (const char *)data + index * BYTES;
        if constexpr (Width == QUAD)
            vector = *(const Vector *)address;
        else if constexpr (BYTES == 4)
            vector.words[0] = *(const uint32_t *)address;
        else if constexpr (BYTES == 2)
            vector.words[0] = *(const uint16_t *)address;
        else
            vector.words[0] = *(const uint8_t *)address;
    }

    __device__ __forceinline__ void store(void *data, int64_t index) const {
        char *address = (char *)data + index * BYTES;
        if constexpr (Width == QUAD)
            *(Vector *)address = vector;
        else if constexpr (BYTES == 4)
            *(uint32_t *)address = vector.words[0];
        else if constexpr (BYTES == 2)
            *(uint16_t *)address = (uint16_t)vector.words[0];
        else
            *(uint8_t *)address = (uint8_t)vector.words[0];
    }

    __device__ __forceinline__ float operator[](int i) const {
        return decode<Type>(vector.words[i / PER_WORD] >> (8 * BYTES * (i % PER_WORD)));
    }

    /* Once for each element of a zeroed value. */
    __device__ __forceinline__ void put(int i, float value) {
        vector.words[i / PER_WORD] |= encode<Type>(value) << (8 * BYTES * (i % PER_WORD));
    }
};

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
