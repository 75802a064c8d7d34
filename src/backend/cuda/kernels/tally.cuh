/* Sums over the pixels of each channel: by thread, then by block, and in a second launch over the blocks. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

/* One channel's sums over `count` values. For moments: their mean, and their squared deviations from it. */
struct ChannelTally {
    float count, first, second;
};

DEVICE ChannelTally merged(int kind, const ChannelTally &a, const ChannelTally &b) {
    float count = a.count + b.count;
    if (kind != SUMS_MOMENTS)
        return {count, a.first + b.first, a.second + b.second};
    float share = b.count / fmaxf(count, 1.0f), gap = b.first - a.first;
    return {count, a.first + gap * share, a.second + b.second + gap * share * a.count * gap};
}

DEVICE ChannelTally merged_rows(int kind, const ChannelTally *column, int rows, int row_length) {
    ChannelTally total = {};
    for (int row = 0; row < rows; row++)
        total = merged(kind, total, column[row * row_length]);
    return total;
}

/* Moments are summed about the thread's first values, so that a large mean does not cancel the variance. */
template <int Width> struct RunningSums {
    float count;
    Floats<Width> origin, first, second;

    METHOD void add(SumKind kind, const Floats<Width> &v, const Floats<Width> &partner, bool may_be_first) {
        if (kind == SUMS_MOMENTS && may_be_first && count == 0.0f)
            origin = v;
        EACH(i, Width) {
            float value = kind == SUMS_MOMENTS ? v[i] - origin[i] : v[i];
            first[i] += value;
            second[i] = fmaf(value, kind == SUMS_MOMENTS ? value : partner[i] - origin[i], second[i]);
        }
        count += 1.0f;
    }

    METHOD ChannelTally tally(SumKind kind, int i) const {
        if (kind != SUMS_MOMENTS)
            return {count, first[i], second[i]};
        float offset = first[i] / fmaxf(count, 1.0f);
        return {count, origin[i] + offset, rectified(second[i] - first[i] * offset)};
    }

    /* Leaves the block's tallies in its row of the partials. All threads must call it. */
    METHOD void publish(const KernelArgs &args, SumKind kind) const {
        ChannelTally *tallies = (ChannelTally *)shared_floats<BLOCK_THREADS * Width * TALLY_FLOATS>();
        EACH(i, Width) tallies[threadIdx.x * Width + i] = tally(kind, i);
        __syncthreads();
        const int row_length = args.tiling.lanes * Width, rows = BLOCK_THREADS / args.tiling.lanes;
        for (int i = threadIdx.x; i < row_length; i += BLOCK_THREADS) {
            int64_t channel = (int64_t)blockIdx.x * row_length + i;
            if (channel < args.tiling.channels)
                ((ChannelTally *)args.partials)[blockIdx.y * args.tiling.channels + channel] =
                    merged_rows(kind, tallies + i, rows, row_length);
        }
    }
};
