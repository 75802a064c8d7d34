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
    int other_label;
    float other_share, mass; /* the second is the sum of the target */
};

DEVICE float target_of(const KernelArgs &args, const Softmax &row, int c) {
    const float smoothing = args.attributes.label_smoothing, *weights = floats_of(args, ROLE_WEIGHT);
    float share =
        (c == row.label ? 1.0f - row.other_share : 0.0f) + (c == row.other_label ? row.other_share : 0.0f);
    return (smoothing / (float)row.classes + (1.0f - smoothing) * share) *
           (weights && c < row.classes ? weights[c] : 1.0f);
}

DEVICE int label_of_block(const View &labels) {
    return ((const int32_t *)labels.data)[blockIdx.x * (labels.c == 1 ? labels.stride : 1)];
}

DEVICE Softmax softmax_of_block(const KernelArgs &args) {
    Softmax row = {&cell(args, ROLE_X, blockIdx.x, 0),
                   (int)args.operands[ROLE_X].c,
                   label_of_block(args.operands[ROLE_INDICES]),
                   -INFINITY,
                   0.0f,
                   -1,
                   0.0f,
                   0.0f};
    if (args.operands[ROLE_OTHER_SHARES].data) {
        row.other_label = label_of_block(args.operands[ROLE_OTHER_INDICES]);
        row.other_share = cell(args, ROLE_OTHER_SHARES, blockIdx.x, 0);
    }
    for (int i = threadIdx.x; i < row.classes; i += BLOCK_THREADS)
        row.largest = fmaxf(row.largest, row.scores[i]);
    row.largest = block_max(row.largest);
    for (int i = threadIdx.x; i < row.classes; i += BLOCK_THREADS) {
        row.sum += expf(row.scores[i] - row.largest);
        row.mass += target_of(args, row, i);
    }
    row.sum = block_sum(row.sum);
    row.mass = args.operands[ROLE_WEIGHT].data ? block_sum(row.mass) : 1.0f;
    return row;
}

KERNEL loss_kernel(const KernelArgs args) {
    static_assert(SUMMARY_LOSS == 0 && SUMMARY_CORRECT == 1,
                  "two runs of partials add to the summary's start");
    const Softmax row = softmax_of_block(args);
    const float own = row.scores[row.label];
    float shortfall = 0.0f, rivals = 0.0f;
    for (int i = threadIdx.x; i < row.classes; i += BLOCK_THREADS) {
        float score = row.scores[i], target = target_of(args, row, i);
        shortfall += target != 0.0f ? target * (row.largest - score) : 0.0f;
        rivals += (i < row.label ? score < own : score <= own) ? 0.0f : 1.0f;
    }
    shortfall = block_sum(shortfall);
    rivals = block_sum(rivals);
    if (threadIdx.x != 0)
        return;
    args.partials[SUMMARY_LOSS * gridDim.x + blockIdx.x] = row.mass * logf(row.sum) + shortfall;
    args.partials[SUMMARY_CORRECT * gridDim.x + blockIdx.x] = rivals == 0.0f ? 1.0f : 0.0f;
}

KERNEL loss_grad_kernel(const KernelArgs args) {
    const Softmax row = softmax_of_block(args);
    const float weight = floats_of(args, ROLE_CONTROL)[CONTROL_LOSS_WEIGHT];
    for (int first = threadIdx.x * QUAD; first < row.classes; first += BLOCK_THREADS * QUAD) {
        Quad quad = load_typed<DTYPE_F32>(args.operands[ROLE_X], blockIdx.x, first);
        EACH(i, QUAD) {
            quad[i] =
                (expf(quad[i] - row.largest) / row.sum * row.mass - target_of(args, row, first + i)) * weight;
        }
        store_quad(args.operands[ROLE_RESULT], blockIdx.x, first, quad);
    }
}

const KernelEntry cvy_loss_kernels[] = {
    {"loss", (const void *)loss_kernel}, {"loss_grad", (const void *)loss_grad_kernel}, {}};
