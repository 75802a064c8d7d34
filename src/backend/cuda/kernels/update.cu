/* The norm of the gradients, their sum over replicas and the optimizers, over flat ranges. Whatever changes
 * between steps is read from device memory, because a captured graph freezes the arguments. */
#include "backend/cuda/kernels/access.cuh"

KERNEL squares_kernel(const KernelArgs args) {
    const float *control = floats_of(args, ROLE_CONTROL), unscale = control ? control[CONTROL_UNSCALE] : 1.0f;
    float sum = 0.0f;
    FOR_EACH_ITEM(index, (args.tiling.channels + QUAD - 1) / QUAD) {
        Quad quad = load_quad(args.operands[ROLE_X], 0, index * QUAD);
        EACH(i, QUAD) sum = fmaf(quad[i] * unscale, quad[i] * unscale, sum);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        args.partials[blockIdx.x] = sum;
}

/* Block i adds the i-th run of partial sums to TARGET[i]. */
KERNEL add_partials_kernel(const KernelArgs args) {
    float sum = 0.0f;
    for (int i = threadIdx.x; i < args.tiling.pixel_blocks; i += BLOCK_THREADS)
        sum += args.partials[(int64_t)blockIdx.x * args.tiling.pixel_blocks + i];
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        floats_of(args, ROLE_TARGET)[blockIdx.x] += sum;
}

/* The sources end at a NULL, or at the array's end. */
KERNEL sum_kernel(const KernelArgs args) {
    FOR_EACH_ITEM(index, (args.sum.to.c + QUAD - 1) / QUAD) {
        View source = args.sum.to;
        Quad total = {};
        for (int s = 0; s < MAX_SUM_SOURCES && args.sum.sources[s]; s++) {
            source.data = const_cast<void *>(args.sum.sources[s]);
            Quad quad = load_quad(source, 0, index * QUAD);
            EACH(i, QUAD) total[i] += quad[i];
        }
        store_quad(args.sum.to, 0, index * QUAD, total);
    }
}

/* RESULT = values in [-1, 1) with random mantissas, to time engines on: zeros draw less power, and rank them
 * differently. */
KERNEL noise_kernel(const KernelArgs args) {
    const View &result = args.operands[ROLE_RESULT];
    FOR_EACH_ITEM(index, (result.c + QUAD - 1) / QUAD) {
        Quad quad;
        EACH(i, QUAD) {
            uint32_t bits = (uint32_t)(index * QUAD + i + 1) * 0x9e3779b1u;
            quad[i] = (float)(int32_t)((bits ^ bits >> 15) * 0x85ebca77u) * 0x1p-31f;
            quad[i] = args.stages.activation ? rectified(quad[i]) : quad[i];
        }
        store_quad(result, 0, index * QUAD, quad);
    }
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

KERNEL optimizer_kernel(const KernelArgs args) {
    if (!step_is_finite(args))
        return;
    const OptimizerRule &rule = args.attributes.optimizer;
    const float *summary = floats_of(args, ROLE_SUMMARY), *control = floats_of(args, ROLE_CONTROL);
    float *weights = floats_of(args, ROLE_TARGET), *first = floats_of(args, ROLE_TARGET2),
          *second = floats_of(args, ROLE_TARGET3);
    const float norm = sqrtf(summary[SUMMARY_GRAD_SQUARES]);
    const float clip = rule.clip_norm > 0.0f ? fminf(1.0f, rule.clip_norm / (norm + 1e-6f)) : 1.0f;
    const float rate = control[CONTROL_RATE], scale = control[CONTROL_UNSCALE] * clip;
    const float trust = trust_of(rule, summary, clip);
    FOR_EACH_ITEM(i, args.tiling.channels) {
        float weight = weights[i], gradient = floats_of(args, ROLE_X)[i] * scale;
        float decayed = gradient + rule.weight_decay * weight;
        if (rule.kind == OPTIMIZER_SGD) {
            float buffer = accumulated(first, i, rule.momentum, decayed);
            weight -= rate * (rule.nesterov ? decayed + rule.momentum * buffer : buffer);
        } else if (rule.kind == OPTIMIZER_RMSPROP) {
            float square = accumulated(first, i, rule.alpha, (1.0f - rule.alpha) * decayed * decayed);
            weight -= rate * accumulated(second, i, rule.momentum, decayed / (sqrtf(square) + rule.epsilon));
        } else if (rule.kind == OPTIMIZER_LARS) {
            weight -= accumulated(first, i, rule.momentum, rate * trust * decayed);
        } else {
            float mean = accumulated(first, i, rule.momentum, (1.0f - rule.momentum) * gradient);
            float square = accumulated(second, i, rule.alpha, (1.0f - rule.alpha) * gradient * gradient);
            weight *= 1.0f - rate * rule.weight_decay;
            weight -= rate * (mean / control[CONTROL_BIAS1]) /
                      (sqrtf(square / control[CONTROL_BIAS2]) + rule.epsilon);
        }
        weights[i] = weight;
    }
}

const KernelEntry cvy_update_kernels[] = {{"squares", (const void *)squares_kernel},
                                          {"add_partials", (const void *)add_partials_kernel},
                                          {"sum", (const void *)sum_kernel},
                                          {"noise", (const void *)noise_kernel},
                                          {"optimizer", (const void *)optimizer_kernel},
                                          {}};
