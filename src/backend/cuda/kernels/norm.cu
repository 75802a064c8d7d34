/* Batch norm's arithmetic on per-channel tables, one thread a channel. */
#include "backend/cuda/kernels/norm.cuh"

DEVICE NormSums sums_in_x(const KernelArgs &args, int64_t c) {
    return {c, cell(args, ROLE_X, 0, c), cell(args, ROLE_X, 1, c), args.attributes.norm.count,
            args.attributes.norm.epsilon};
}

DEVICE void finalize(const KernelArgs &args, int64_t c) {
    finish_moments<ROLE_WEIGHT, ROLE_RESULT>(args, sums_in_x(args, c));
}

DEVICE void coefficients(const KernelArgs &args, int64_t c) {
    cell(args, ROLE_RESULT, 0, c) = floats_of(args, ROLE_WEIGHT) ? cell(args, ROLE_WEIGHT, 0, c) : 1.0f;
    cell(args, ROLE_RESULT, 1, c) = floats_of(args, ROLE_BETA) ? cell(args, ROLE_BETA, 0, c) : 0.0f;
}

DEVICE void track(const KernelArgs &args, int64_t c) {
    track_moments(args, sums_in_x(args, c));
}

DEVICE void finalize_gradient(const KernelArgs &args, int64_t c) {
    finish_gradients<ROLE_WEIGHT, ROLE_RESULT>(args, sums_in_x(args, c));
}

DEVICE void merge(const KernelArgs &args, int64_t c) {
    float share = 2.0f / (float)args.tiling.pixels, first = 0, second = 0;
    for (int row = 0; row < args.tiling.pixels; row += 2)
        first += cell(args, ROLE_X, row, c) * share;
    for (int row = 0; row < args.tiling.pixels; row += 2) {
        float gap = cell(args, ROLE_X, row, c) - first;
        second += (cell(args, ROLE_X, row + 1, c) + gap * args.attributes.norm.factor * gap) * share;
    }
    for (int row = 0; row < args.operands[ROLE_RESULT].n * args.operands[ROLE_RESULT].w; row++)
        cell(args, ROLE_RESULT, row, c) = row % 2 ? second : first;
}

DEVICE void pool(const KernelArgs &args, int64_t c) {
    float mean = cell(args, ROLE_X, 1, c);
    float variance = cell(args, ROLE_X, 2, c) / fmaxf(cell(args, ROLE_X, 0, c) - 1.0f, 1.0f);
    cell(args, ROLE_RESULT, 0, c) = mean * args.attributes.norm.factor;
    cell(args, ROLE_RESULT, 1, c) = variance * args.attributes.norm.factor;
}

DEVICE void commit(const KernelArgs &args, int64_t c) {
    for (int row = 0; step_is_finite(args) && row < args.tiling.pixels; row++)
        cell(args, ROLE_TARGET, row, c) +=
            args.attributes.norm.momentum * (cell(args, ROLE_X, row, c) - cell(args, ROLE_TARGET, row, c));
}

template <void (*Work)(const KernelArgs &, int64_t)> KERNEL table_kernel(const KernelArgs args) {
    FOR_EACH_ITEM(channel, args.tiling.channels) {
        Work(args, channel);
    }
}

const KernelEntry cvy_norm_kernels[] = {{"bn_finalize", (const void *)table_kernel<finalize>},
                                        {"coef", (const void *)table_kernel<coefficients>},
                                        {"bn_track", (const void *)table_kernel<track>},
                                        {"bn_grad_finalize", (const void *)table_kernel<finalize_gradient>},
                                        {"bn_merge", (const void *)table_kernel<merge>},
                                        {"bn_pool", (const void *)table_kernel<pool>},
                                        {"bn_commit", (const void *)table_kernel<commit>},
                                        {}};
