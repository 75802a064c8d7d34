/* Pooling. The gradients gather from the windows that cover a pixel, so nothing is written twice. */
#include "backend/cuda/kernels/pass.cuh"

struct PoolReach {
    int begin, end;
};

/* One direction of a pool. */
struct WindowAxis {
    int window, stride, pad, pad_after, inputs, outputs;
    bool is_adaptive;

    DEVICE PoolReach share(int index, int from, int to) {
        return {(int)((int64_t)index * to / from), (int)(((int64_t)(index + 1) * to + from - 1) / from)};
    }

    METHOD PoolReach read_by(int output) const {
        int first = output * stride - pad;
        return is_adaptive
                   ? share(output, outputs, inputs)
                   : PoolReach{first < 0 ? 0 : first, first + window < inputs ? first + window : inputs};
    }

    /* With the padding, but not what lies beyond it. */
    METHOD int covered_by(int output) const {
        int left = inputs + pad_after + pad - output * stride;
        return left < window ? left : window;
    }

    METHOD PoolReach reading(int input) const {
        int padded = input + pad, end = padded < 0 ? 0 : padded / stride + 1;
        return is_adaptive ? share(input, inputs, outputs)
                           : PoolReach{padded < window ? 0 : (padded - window) / stride + 1,
                                       end < outputs ? end : outputs};
    }
};

struct Windows {
    WindowAxis rows, columns;
    bool counts_padding;

    METHOD Windows(const KernelArgs &args, Role input, Role output) {
        const Window &window = args.attributes.window;
        const View &in = args.operands[input], &out = args.operands[output];
        const bool is_adaptive = window.pooling == POOLING_ADAPTIVE;
        rows = {
            window.height, is_adaptive ? 1 : window.stride_y, window.pad_top, window.pad_bottom, in.h, out.h,
            is_adaptive};
        columns = {
            window.width, is_adaptive ? 1 : window.stride_x, window.pad_left, window.pad_right, in.w, out.w,
            is_adaptive};
        counts_padding = window.pooling == POOLING_COUNTS_PADDING;
    }

    METHOD float tap(int input_y, int input_x, int output_y, int output_x) const {
        return (float)((input_y + rows.pad - output_y * rows.stride) * columns.window + input_x +
                       columns.pad - output_x * columns.stride);
    }

    /* The share of each input in an output's average. */
    METHOD float weight(int output_y, int output_x) const {
        PoolReach ys = rows.read_by(output_y), xs = columns.read_by(output_x);
        if (ys.end <= ys.begin || xs.end <= xs.begin)
            return 0.0f;
        return 1.0f / (float)(counts_padding ? rows.covered_by(output_y) * columns.covered_by(output_x)
                                             : (ys.end - ys.begin) * (xs.end - xs.begin));
    }
};

template <class Form, bool IsMax> struct Pool : Eager<Form> {
    using Values = typename Form::Values;
    Prologue<Form> prologue;

    METHOD explicit Pool(const Form &form) : prologue(form) {
    }

    METHOD Values fetch(const Form &form, const Pixel &output) const {
        const Windows windows(form.args, ROLE_X, ROLE_RESULT);
        const PoolReach ys = windows.rows.read_by(output.y), xs = windows.columns.read_by(output.x);
        Values pooled = {}, taps = {};
        for (int y = ys.begin; y < ys.end; y++) {
            for (int x = xs.begin; x < xs.end; x++) {
                const uint32_t pixel = pixel_at(form.args.operands[ROLE_X], output.image, y, x);
                const Values v = prologue(form, output.image, form.load(ROLE_X, pixel));
                const bool is_first = y == ys.begin && x == xs.begin;
                const float tap = windows.tap(y, x, output.y, output.x);
                EACH(i, Form::WIDTH) {
                    bool wins = is_first || v[i] > pooled[i] || v[i] != v[i];
                    taps[i] = wins ? tap : taps[i];
                    pooled[i] = !IsMax ? pooled[i] + v[i] : wins ? v[i] : pooled[i];
                }
            }
        }
        if (IsMax && form.has(ROLE_ARGMAX))
            form.store_bytes(ROLE_ARGMAX, output.pixel, taps);
        const float weight = IsMax ? 1.0f : windows.weight(output.y, output.x);
        EACH(i, Form::WIDTH) pooled[i] *= weight;
        return pooled;
    }
};

template <class Form, bool IsMax> struct PoolGrad : Eager<Form> {
    using Values = typename Form::Values;

    METHOD explicit PoolGrad(const Form &) {
    }

    METHOD Values fetch(const Form &form, const Pixel &input) const {
        const Windows windows(form.args, form.has(ROLE_RESULT) ? ROLE_RESULT : ROLE_BN_INPUT, ROLE_X);
        const PoolReach ys = windows.rows.reading(input.y), xs = windows.columns.reading(input.x);
        Values total = {};
        for (int y = ys.begin; y < ys.end; y++) {
            for (int x = xs.begin; x < xs.end; x++) {
                const uint32_t pixel = pixel_at(form.args.operands[ROLE_X], input.image, y, x);
                const Values gradient = form.load(ROLE_X, pixel);
                if constexpr (IsMax) {
                    const Values taps = form.load_bytes(ROLE_INDICES, pixel);
                    const float tap = windows.tap(input.y, input.x, y, x);
                    EACH(i, Form::WIDTH) total[i] += taps[i] == tap ? gradient[i] : 0.0f;
                } else {
                    const float weight = windows.weight(y, x);
                    EACH(i, Form::WIDTH) total[i] += gradient[i] * weight;
                }
            }
        }
        return total;
    }
};

/* The gradient of the mean of a whole image. */
template <class Form> struct Spread : Eager<Form> {
    float share;

    METHOD explicit Spread(const Form &form) : share(1.0f / (float)form.args.tiling.image_pixels) {
    }

    METHOD typename Form::Values fetch(const Form &form, const Pixel &input) const {
        typename Form::Values v = form.load(ROLE_X, input.image);
        EACH(i, Form::WIDTH) v[i] *= share;
        return v;
    }
};

template <class Form> using MaxPool = Pool<Form, true>;
template <class Form> using AveragePool = Pool<Form, false>;
template <class Form> using MaxPoolGrad = PoolGrad<Form, true>;
template <class Form> using AveragePoolGrad = PoolGrad<Form, false>;

/* clang-format off */
const KernelEntry cvy_pool_kernels[] = {
    NARROW_PASS("max_pool", MaxPool, HAS(ARGMAX) | ACTIVATED_X | HAS(X_SCALE))
    PLAIN_PASS("max_pool_grad", MaxPoolGrad)
    PLAIN_PASS("avg_pool", AveragePool)
    PLAIN_PASS("avg_pool_grad", AveragePoolGrad)
    PLAIN_PASS("spread", Spread)
    TUNED_POOLS(TUNED_PASS)
    {}};
/* clang-format on */
