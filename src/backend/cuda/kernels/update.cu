/* The norm of the gradients and the optimizers, over flat ranges. Whatever changes between steps is read from
 * device memory, because a captured graph freezes the arguments. */
#include "backend/cuda/kernels/quad.cuh"
#include "backend/cuda/kernels/totals.cuh"

KERNEL squares_kernel(const SquaresArgs args) {
    const float unscale = args.control ? args.control[CONTROL_UNSCALE] : 1.0f;
    float sum = 0.0f;
    FOR_EACH_ITEM(index, quad_count(args.x)) {
        Quad quad = load_quad(args.x, {0, 0, 0, index * QUAD});
        UNROLL for (int i = 0; i < QUAD; i++) sum =
            fmaf(quad.values[i] * unscale, quad.values[i] * unscale, sum);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        args.partials[blockIdx.x] = sum;
}

DEVICE float trust_of(const OptimizerRule &rule, const float *summary, float clip) {
    if (rule.kind != OPTIMIZER_LARS || rule.norm_index < 0)
        return 1.0f;
    float gradient = clip * sqrtf(summary[rule.norm_index]), weight = sqrtf(summary[rule.norm_index + 1]);
    if (gradient == 0.0f || weight == 0.0f)
        return 1.0f;
    return rule.alpha * weight / (gradient + rule.weight_decay * weight + rule.epsilon);
}

/* state = decay * state + value. Without a state, the value. */
DEVICE float accumulated(float *state, int64_t i, float decay, float value) {
    return state ? state[i] = decay * state[i] + value : value;
}

KERNEL optimizer_kernel(const OptimizerArgs args) {
    if (!step_is_finite(args.summary))
        return;
    const OptimizerRule &rule = args.rule;
    const float norm = sqrtf(args.summary[SUMMARY_GRAD_SQUARES]);
    const float clip = rule.clip_norm > 0.0f ? fminf(1.0f, rule.clip_norm / (norm + 1e-6f)) : 1.0f;
    const float rate = args.control[CONTROL_RATE], scale = args.control[CONTROL_UNSCALE] * clip;
    const float trust = trust_of(rule, args.summary, clip);
    FOR_EACH_ITEM(i, args.count) {
        float weight = args.weights[i], gradient = args.gradients[i] * scale;
        float decayed = gradient + rule.weight_decay * weight;
        if (rule.kind == OPTIMIZER_SGD) {
            float buffer = accumulated(args.first_state, i, rule.momentum, decayed);
            weight -= rate * (rule.nesterov ? decayed + rule.momentum * buffer : buffer);
        } else if (rule.kind == OPTIMIZER_RMSPROP) {
            float square =
                accumulated(args.first_state, i, rule.alpha, (1.0f - rule.alpha) * decayed * decayed);
            weight -= rate * accumulated(args.second_state, i, rule.momentum,
                                         decayed / (sqrtf(square) + rule.epsilon));
        } else if (rule.kind == OPTIMIZER_LARS) {
            weight -= accumulated(args.first_state, i, rule.momentum, rate * trust * decayed);
        } else {
            float mean = accumulated(args.first_state, i, rule.momentum, (1.0f - rule.momentum) * gradient);
            float square =
                accumulated(args.second_state, i, rule.alpha, (1.0f - rule.alpha) * gradient * gradient);
            weight *= 1.0f - rate * rule.weight_decay;
            weight -= rate * (mean / args.control[CONTROL_BIAS1]) /
                      (sqrtf(square / args.control[CONTROL_BIAS2]) + rule.epsilon);
        }
        args.weights[i] = weight;
    }
}

cudaError_t cvy_launch_squares(const SquaresArgs *args, cudaStream_t stream) {
    cudaError_t status = launch(squares_kernel, dim3(args->blocks), *args, stream);
    PartialSums sums = {args->partials, args->blocks, args->total};
    return status != cudaSuccess ? status : launch(add_partials_kernel, dim3(1), sums, stream);
}

cudaError_t cvy_launch_optimizer(const OptimizerArgs *args, cudaStream_t stream) {
    return launch(optimizer_kernel, blocks_for(args->count), *args, stream);
}

cudaError_t cvy_load_update_kernels(void) {
    return load_kernels(squares_kernel, add_partials_kernel, optimizer_kernel);
}
