/* Cross-entropy and its gradient, one block an image. */
#include "backend/cuda/kernels/quad.cuh"
#include "backend/cuda/kernels/totals.cuh"

/* The block's largest value, in every thread. */
DEVICE float block_max(float value) {
    float *values = shared_floats<BLOCK_THREADS>();
    values[threadIdx.x] = value;
    __syncthreads();
    for (int i = 0; i < BLOCK_THREADS; i++)
        value = fmaxf(value, values[i]);
    return value;
}

struct Softmax {
    const float *scores;
    int classes, label;
    float largest, sum; /* of exp(score - largest) */
};

DEVICE Softmax softmax_of_block(const LossArgs &args) {
    Softmax row = {(const float *)args.scores.data + blockIdx.x * args.scores.stride, (int)args.scores.c,
                   args.labels[blockIdx.x * args.label_stride], -INFINITY, 0.0f};
    for (int i = threadIdx.x; i < row.classes; i += BLOCK_THREADS)
        row.largest = fmaxf(row.largest, row.scores[i]);
    row.largest = block_max(row.largest);
    for (int i = threadIdx.x; i < row.classes; i += BLOCK_THREADS)
        row.sum += expf(row.scores[i] - row.largest);
    row.sum = block_sum(row.sum);
    return row;
}

KERNEL loss_kernel(const LossArgs args) {
    const Softmax row = softmax_of_block(args);
    const float own = row.scores[row.label];
    float shortfall = 0.0f, rivals = 0.0f;
    for (int i = threadIdx.x; i < row.classes; i += BLOCK_THREADS) {
        float score = row.scores[i];
        shortfall += row.largest - score;
        rivals += (i < row.label ? score < own : score <= own) ? 0.0f : 1.0f;
    }
    shortfall = block_sum(shortfall);
    rivals = block_sum(rivals);
    if (threadIdx.x != 0)
        return;
    float smoothed = args.smoothing > 0.0f ? args.smoothing * shortfall / (float)row.classes : 0.0f;
    args.partials[SUMMARY_LOSS * gridDim.x + blockIdx.x] =
        logf(row.sum) + (1.0f - args.smoothing) * (row.largest - own) + smoothed;
    args.partials[SUMMARY_CORRECT * gridDim.x + blockIdx.x] = rivals == 0.0f ? 1.0f : 0.0f;
}

KERNEL loss_grad_kernel(const LossArgs args) {
    const Softmax row = softmax_of_block(args);
    const float weight = args.control[CONTROL_LOSS_WEIGHT], spread = args.smoothing / (float)row.classes;
    for (int first = threadIdx.x * QUAD; first < row.classes; first += BLOCK_THREADS * QUAD) {
        Place place = {(int32_t)blockIdx.x, 0, 0, first};
        Quad quad = load_typed<DTYPE_F32>(args.scores, place);
        UNROLL for (int i = 0; i < QUAD; i++) {
            float target = first + i == row.label ? 1.0f - args.smoothing + spread : spread;
            quad.values[i] = (expf(quad.values[i] - row.largest) / row.sum - target) * weight;
        }
        store_quad(args.gradient, place, quad);
    }
}

cudaError_t cvy_launch_loss(const LossArgs *args, cudaStream_t stream) {
    static_assert(SUMMARY_LOSS == 0 && SUMMARY_CORRECT == 1, "two blocks add to the start of the summary");
    dim3 grid(args->scores.n);
    if (args->gradient.data)
        return launch(loss_grad_kernel, grid, *args, stream);
    cudaError_t status = launch(loss_kernel, grid, *args, stream);
    PartialSums sums = {args->partials, args->scores.n, args->summary};
    return status != cudaSuccess ? status : launch(add_partials_kernel, dim3(2), sums, stream);
}

cudaError_t cvy_load_loss_kernels(void) {
    return load_kernels(loss_kernel, loss_grad_kernel, add_partials_kernel);
}
