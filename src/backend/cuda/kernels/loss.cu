/* Cross-entropy and its gradient, one block an image. */
#include "backend/cuda/kernels/access.cuh"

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

DEVICE Softmax softmax_of_block(const KernelArgs &args) {
    const View &labels = args.operands[ROLE_INDICES];
    Softmax row = {&cell(args, ROLE_X, blockIdx.x, 0), (int)args.operands[ROLE_X].c,
                   ((const int32_t *)labels.data)[blockIdx.x * (labels.c == 1 ? labels.stride : 1)],
                   -INFINITY, 0.0f};
    for (int i = threadIdx.x; i < row.classes; i += BLOCK_THREADS)
        row.largest = fmaxf(row.largest, row.scores[i]);
    row.largest = block_max(row.largest);
    for (int i = threadIdx.x; i < row.classes; i += BLOCK_THREADS)
        row.sum += expf(row.scores[i] - row.largest);
    row.sum = block_sum(row.sum);
    return row;
}

KERNEL loss_kernel(const KernelArgs args) {
    static_assert(SUMMARY_LOSS == 0 && SUMMARY_CORRECT == 1,
                  "two runs of partials add to the summary's start");
    const Softmax row = softmax_of_block(args);
    const float own = row.scores[row.label], smoothing = args.attributes.label_smoothing;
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
    float smoothed = smoothing > 0.0f ? smoothing * shortfall / (float)row.classes : 0.0f;
    args.partials[SUMMARY_LOSS * gridDim.x + blockIdx.x] =
        logf(row.sum) + (1.0f - smoothing) * (row.largest - own) + smoothed;
    args.partials[SUMMARY_CORRECT * gridDim.x + blockIdx.x] = rivals == 0.0f ? 1.0f : 0.0f;
}

KERNEL loss_grad_kernel(const KernelArgs args) {
    const Softmax row = softmax_of_block(args);
    const float weight = floats_of(args, ROLE_CONTROL)[CONTROL_LOSS_WEIGHT];
    const float smoothing = args.attributes.label_smoothing, spread = smoothing / (float)row.classes;
    for (int first = threadIdx.x * QUAD; first < row.classes; first += BLOCK_THREADS * QUAD) {
        Quad quad = load_typed<DTYPE_F32>(args.operands[ROLE_X], blockIdx.x, first);
        EACH(i, QUAD) {
            float target = first + i == row.label ? 1.0f - smoothing + spread : spread;
            quad[i] = (expf(quad[i] - row.largest) / row.sum - target) * weight;
        }
        store_quad(args.operands[ROLE_RESULT], blockIdx.x, first, quad);
    }
}

const KernelEntry cvy_loss_kernels[] = {
    {"loss", (const void *)loss_kernel}, {"loss_grad", (const void *)loss_grad_kernel}, {}};
