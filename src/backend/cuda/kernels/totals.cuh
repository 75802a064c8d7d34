/* The second launch of a sum over a whole tensor. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

/* Block i adds the i-th run of `count` partial sums to totals[i]. */
struct PartialSums {
    const float *partials;
    int32_t count;
    float *totals;
};

KERNEL add_partials_kernel(const PartialSums args) {
    float sum = 0.0f;
    for (int i = threadIdx.x; i < args.count; i += BLOCK_THREADS)
        sum += args.partials[(int64_t)blockIdx.x * args.count + i];
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        args.totals[blockIdx.x] += sum;
}
