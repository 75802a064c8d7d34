/* Batch norm's arithmetic on per-channel tables, one thread a channel. */
#include "backend/cuda/kernels/common.cuh"

DEVICE float &cell(const View &table, int row, int64_t channel) {
    return ((float *)table.data)[row * table.stride + channel];
}

DEVICE void finalize(const NormArgs &args, int64_t c) {
    float mean = cell(args.x, 0, c), scale = args.gamma[c] / sqrtf(cell(args.x, 1, c) + args.epsilon);
    cell(args.result, 0, c) = scale;
    cell(args.result, 1, c) = args.beta[c] - mean * scale;
}

DEVICE void track(const NormArgs &args, int64_t c) {
    float earlier = cell(args.target, 0, c), count = earlier + args.count, share = args.count / count;
    float gap = cell(args.x, 0, c) - cell(args.target, 1, c);
    cell(args.target, 0, c) = count;
    cell(args.target, 1, c) += gap * share;
    cell(args.target, 2, c) += cell(args.x, 1, c) * args.count + gap * earlier * share * gap;
}

DEVICE void finalize_gradient(const NormArgs &args, int64_t c) {
    float sum = cell(args.x, 0, c), product = cell(args.x, 1, c), mean = cell(args.moments, 0, c);
    float reciprocal = 1.0f / sqrtf(cell(args.moments, 1, c) + args.epsilon), a = args.gamma[c] * reciprocal;
    if (args.target.data)
        cell(args.target, 0, c) += product * reciprocal;
    if (args.target2.data)
        cell(args.target2, 0, c) += sum;
    if (!args.result.data)
        return;
    cell(args.result, 0, c) = a;
    cell(args.result, 1, c) = -a * reciprocal * reciprocal * product / args.count;
    cell(args.result, 2, c) = -a * sum / args.count;
    cell(args.result, 3, c) = mean;
}

DEVICE void pool(const NormArgs &args, int64_t c) {
    float mean = cell(args.x, 1, c), variance = cell(args.x, 2, c) / fmaxf(cell(args.x, 0, c) - 1.0f, 1.0f);
    cell(args.result, 0, c) = mean * args.factor;
    cell(args.result, 1, c) = variance * args.factor;
}

DEVICE void commit(const NormArgs &args, int64_t c) {
    for (int row = 0; row < args.x.n * args.x.h * args.x.w; row++)
        cell(args.target, row, c) += args.momentum * (cell(args.x, row, c) - cell(args.target, row, c));
}

KERNEL norm_kernel(const NormArgs args) {
    FOR_EACH_ITEM(channel, args.x.c) {
        if (args.op == OP_BN_FINALIZE)
            finalize(args, channel);
        else if (args.op == OP_BN_TRACK)
            track(args, channel);
        else if (args.op == OP_BN_GRAD_FINALIZE)
            finalize_gradient(args, channel);
        else if (args.op == OP_BN_POOL)
            pool(args, channel);
        else if (step_is_finite(args.summary))
            commit(args, channel);
    }
}

cudaError_t cvy_launch_norm(const NormArgs *args, cudaStream_t stream) {
    return launch(norm_kernel, blocks_for(args->x.c), *args, stream);
}

cudaError_t cvy_load_norm_kernels(void) {
    return load_kernels(norm_kernel);
}
