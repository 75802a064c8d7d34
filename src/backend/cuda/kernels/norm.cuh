/* Batch norm's arithmetic on one channel's two sums, for its own kernels and for the one that merges sums. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

struct NormSums {
    int64_t c;
    float first, second, count, epsilon;
};

template <Role Gamma, Role Table> DEVICE void finish_moments(const KernelArgs &args, const NormSums &sums) {
    float scale = cell(args, Gamma, 0, sums.c) / sqrtf(sums.second + sums.epsilon);
    cell(args, Table, 0, sums.c) = scale;
    cell(args, Table, 1, sums.c) = cell(args, ROLE_BETA, 0, sums.c) - sums.first * scale;
}

DEVICE void track_moments(const KernelArgs &args, const NormSums &sums) {
    const int64_t c = sums.c;
    float added = sums.count, earlier = cell(args, ROLE_TARGET, 0, c);
    float share = added / (earlier + added), gap = sums.first - cell(args, ROLE_TARGET, 1, c);
    cell(args, ROLE_TARGET, 0, c) = earlier + added;
    cell(args, ROLE_TARGET, 1, c) += gap * share;
    cell(args, ROLE_TARGET, 2, c) += sums.second * added + gap * earlier * share * gap;
}

template <Role Gamma, Role Table> DEVICE void finish_gradients(const KernelArgs &args, const NormSums &sums) {
    const int64_t c = sums.c;
    float reciprocal = 1.0f / sqrtf(cell(args, ROLE_BN_MOMENTS, 1, c) + sums.epsilon);
    float a = cell(args, Gamma, 0, c) * reciprocal;
    if (floats_of(args, ROLE_TARGET))
        cell(args, ROLE_TARGET, 0, c) += sums.second * reciprocal;
    if (floats_of(args, ROLE_TARGET2))
        cell(args, ROLE_TARGET2, 0, c) += sums.first;
    if (!floats_of(args, Table))
        return;
    cell(args, Table, 0, c) = a;
    cell(args, Table, 1, c) = -a * reciprocal * reciprocal * sums.second / sums.count;
    cell(args, Table, 2, c) = -a * sums.first / sums.count;
    cell(args, Table, 3, c) = cell(args, ROLE_BN_MOMENTS, 0, c);
}
