/* Pooling. The gradients gather from the windows that cover a pixel, so nothing is written twice. */
#include "backend/cuda/kernels/quad.cuh"

struct Span {
    int begin, end;
};

/* The inputs, along one axis, that an output reads. */
DEVICE Span inputs_of(int output, int stride, int pad, int window, int input_size) {
    int first = output * stride - pad;
    return {first < 0 ? 0 : first, first + window < input_size ? first + window : input_size};
}

/* The outputs, along one axis, that read an input. */
DEVICE Span outputs_of(int input, int stride, int pad, int window, int output_size) {
    int padded = input + pad, end = padded < 0 ? 0 : padded / stride + 1;
    return {padded < window ? 0 : (padded - window) / stride + 1, end < output_size ? end : output_size};
}

DEVICE int tap_of(const Window &window, const Place &input, const Place &output) {
    return (input.y + window.pad_top - output.y * window.stride_y) * window.width + input.x +
           window.pad_left - output.x * window.stride_x;
}

/* The share of each input in an output's average. */
DEVICE float share_of(const Window &window, const View &input, const Place &output) {
    Span rows = inputs_of(output.y, window.stride_y, window.pad_top, window.height, input.h);
    Span columns = inputs_of(output.x, window.stride_x, window.pad_left, window.width, input.w);
    bool is_empty = rows.end <= rows.begin || columns.end <= columns.begin;
    return is_empty ? 0.0f : 1.0f / (float)((rows.end - rows.begin) * (columns.end - columns.begin));
}

template <bool IsMax> KERNEL pool_kernel(const PoolArgs args) {
    const Window &window = args.window;
    FOR_EACH_ITEM(index, quad_count(args.result)) {
        Place output = place_of(args.result, index), input = output;
        Span rows = inputs_of(output.y, window.stride_y, window.pad_top, window.height, args.x.h);
        Span columns = inputs_of(output.x, window.stride_x, window.pad_left, window.width, args.x.w);
        Quad pooled = {}, taps = {};
        bool is_first = true;
        for (input.y = rows.begin; input.y < rows.end; input.y++) {
            for (input.x = columns.begin; input.x < columns.end; input.x++, is_first = false) {
                Quad quad = load_with_prologue(args.x, input, args.coef, args.relu);
                UNROLL for (int i = 0; i < QUAD; i++) {
                    float value = quad.values[i];
                    if (!IsMax) {
                        pooled.values[i] += value;
                    } else if (is_first || value > pooled.values[i] || value != value) {
                        pooled.values[i] = value;
                        taps.values[i] = (float)tap_of(window, input, output);
                    }
                }
            }
        }
        if (!IsMax) {
            float share = share_of(window, args.x, output);
            UNROLL for (int i = 0; i < QUAD; i++) pooled.values[i] *= share;
        }
        store_quad(args.result, output, pooled);
        if (IsMax && args.argmax.data)
            store_typed<DTYPE_U8>(args.argmax, output, taps);
    }
}

template <bool IsMax> KERNEL pool_grad_kernel(const PoolArgs args) {
    const Window &window = args.window;
    FOR_EACH_ITEM(index, quad_count(args.result)) {
        Place input = place_of(args.result, index), output = input;
        Span rows = outputs_of(input.y, window.stride_y, window.pad_top, window.height, args.x.h);
        Span columns = outputs_of(input.x, window.stride_x, window.pad_left, window.width, args.x.w);
        Quad total = {};
        for (output.y = rows.begin; output.y < rows.end; output.y++) {
            for (output.x = columns.begin; output.x < columns.end; output.x++) {
                Quad gradient = load_quad(args.x, output);
                if (IsMax) {
                    Quad taps = load_typed<DTYPE_U8>(args.argmax, output);
                    float tap = (float)tap_of(window, input, output);
                    UNROLL for (int i = 0; i < QUAD; i++) {
                        total.values[i] += taps.values[i] == tap ? gradient.values[i] : 0.0f;
                    }
                } else {
                    float share = share_of(window, args.result, output);
                    UNROLL for (int i = 0; i < QUAD; i++) total.values[i] += gradient.values[i] * share;
                }
            }
        }
        store_quad(args.result, input, total);
    }
}

cudaError_t cvy_launch_pool(const PoolArgs *args, cudaStream_t stream) {
    void (*kernel)(PoolArgs) = pool_grad_kernel<false>;
    if (args->op == OP_MAX_POOL)
        kernel = pool_kernel<true>;
    else if (args->op == OP_AVG_POOL)
        kernel = pool_kernel<false>;
    else if (args->op == OP_MAX_POOL_GRAD)
        kernel = pool_grad_kernel<true>;
    return launch(kernel, blocks_for(quad_count(args->result)), *args, stream);
}

cudaError_t cvy_load_pool_kernels(void) {
    return load_kernels(pool_kernel<true>, pool_kernel<false>, pool_grad_kernel<true>,
                        pool_grad_kernel<false>);
}
