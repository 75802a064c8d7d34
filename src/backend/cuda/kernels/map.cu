/* The passes whose anchors read one pixel for each that they write. */
#include "backend/cuda/kernels/norm.cuh"
#include "backend/cuda/kernels/pass.cuh"

template <class Form> struct Map : Summing<Form> {
    static constexpr int DEPTH = Form::DEPTH;
    using Fetched = typename Form::Fetched;
    using Values = typename Form::Values;
    Prologue<Form> prologue;

    METHOD explicit Map(const Form &form) : prologue(form) {
    }

    METHOD Fetched fetch(const Form &form, const Pixel &place) const {
        return form.load(ROLE_X, place.pixel);
    }

    METHOD Values finish(const Form &form, const Pixel &place, const Fetched &x, Values &) const {
        return prologue(form, place.image, x);
    }
};

/* Its sums, if any, are another batch norm's: of X, with X_OTHER. */
template <class Form> struct NormGrad {
    static constexpr int DEPTH = Form::DEPTH;
    using Values = typename Form::Values;
    struct Fetched {
        typename Form::Fetched x, other;
    };
    NormGradient<Form, ROLE_WEIGHT> table;

    METHOD explicit NormGrad(const Form &form) : table(form) {
    }

    METHOD Fetched fetch(const Form &form, const Pixel &place) const {
        return {form.load(ROLE_X, place.pixel),
                form.has(ROLE_X_OTHER) ? form.load(ROLE_X_OTHER, place.pixel) : typename Form::Fetched{}};
    }

    METHOD Values finish(const Form &form, const Pixel &, const Fetched &fetched, Values &partner) const {
        Values v = fetched.x;
        table.apply(form, v, partner);
        partner = fetched.other;
        return v;
    }

    METHOD Values summed(const Fetched &fetched, const Values &) const {
        return fetched.x;
    }
};

template <class Form> struct Bias : Eager<Form> {
    Quad bias;

    METHOD explicit Bias(const Form &form) : bias(form.row(ROLE_WEIGHT, 0)) {
    }

    METHOD Quad fetch(const Form &form, const Pixel &place) const {
        Quad x = form.load(ROLE_X, place.pixel);
        EACH(i, QUAD) x[i] += bias[i];
        return x;
    }
};

template <class Form> struct Dropout : Eager<Form> {
    METHOD explicit Dropout(const Form &) {
    }

    METHOD Quad fetch(const Form &form, const Pixel &place) const {
        const KernelArgs &args = form.args;
        const uint32_t key = ((const uint32_t *)args.operands[ROLE_INDICES].data)[place.image];
        const uint32_t first =
            (place.y * args.tiling.row_pixels + place.x) * args.tiling.channels + form.channel;
        Quad x = form.has(ROLE_X) ? form.load(ROLE_X, place.pixel) : Quad{{1.0f, 1.0f, 1.0f, 1.0f}};
        EACH(i, QUAD) x[i] *= cvy_dropout_factor(&args.attributes, key, first + i);
        return x;
    }
};

template <class Form> struct Image : Eager<Form> {
    METHOD explicit Image(const Form &) {
    }

    METHOD Quad fetch(const Form &form, const Pixel &place) const {
        const auto &image = form.args.attributes.image;
        Quad x = form.load(ROLE_X, place.pixel);
        EACH(i, 3) x[i] = fmaf(x[i], image.scale[i], image.shift[i]);
        return x;
    }
};

template <class Form> struct Transpose : Eager<Form> {
    METHOD explicit Transpose(const Form &) {
    }

    METHOD Quad fetch(const Form &form, const Pixel &place) const {
        const KernelArgs &args = form.args;
        const uint32_t rows = args.attributes.transpose.rows, columns = args.attributes.transpose.columns;
        const View &from = args.operands[ROLE_X];
        /* On either side, a matrix is one pixel or its rows are pixels. */
        const uint32_t pixels = rows * columns / (uint32_t)args.tiling.channels,
                       matrix = place.pixel / pixels;
        const uint32_t first =
            (place.pixel - matrix * pixels) * (uint32_t)args.tiling.channels + (uint32_t)form.channel;
        Quad values = {};
        EACH(i, QUAD) {
            const uint32_t column = (first + i) / rows, row = first + i - column * rows;
            if (form.channel + i >= args.tiling.channels)
                continue;
            View one = from;
            one.has_quads = false;
            one.c = (from.c == columns ? column : row * columns + column) + 1;
            values[i] = load_quad(one, from.c == columns ? matrix * rows + row : matrix, one.c - 1)[0];
        }
        return values;
    }
};

/* X through the prologue, moved by the window's padding; 0 where X has no such element. */
template <class Form> struct Frame : Eager<Form> {
    Prologue<Form> prologue;

    METHOD explicit Frame(const Form &form) : prologue(form) {
    }

    METHOD Quad fetch(const Form &form, const Pixel &place) const {
        const View &from = form.args.operands[ROLE_X];
        const Window &window = form.args.attributes.window;
        const int y = place.y - window.pad_top, x = place.x - window.pad_left;
        if (place.image >= (uint32_t)from.n || y < 0 || y >= from.h || x < 0 || x >= from.w)
            return {};
        Quad values = prologue(form, place.image, form.load(ROLE_X, pixel_at(from, place.image, y, x)));
        EACH(i, QUAD) values[i] = form.channel + i < from.c ? values[i] : 0.0f;
        return values;
    }
};

/* Space to depth: each pixel holds a square of four of X's, a quad of channels for each, from the window's
 * padding on. */
template <class Form> struct Fold : Eager<Form> {
    METHOD explicit Fold(const Form &) {
    }

    METHOD Quad fetch(const Form &form, const Pixel &place) const {
        const View &from = form.args.operands[ROLE_X];
        const Window &window = form.args.attributes.window;
        const int corner = (int)form.channel / QUAD;
        const int y = 2 * place.y + corner / 2 - window.pad_top,
                  x = 2 * place.x + corner % 2 - window.pad_left;
        if (place.image >= (uint32_t)from.n || y < 0 || y >= from.h || x < 0 || x >= from.w)
            return {};
        return load_quad(from, pixel_at(from, place.image, y, x), 0);
    }
};

template <class Form> struct Unfold : Eager<Form> {
    METHOD explicit Unfold(const Form &) {
    }

    METHOD Quad fetch(const Form &form, const Pixel &place) const {
        const View &from = form.args.operands[ROLE_X];
        return load_quad(from, pixel_at(from, place.image, place.y / 2, place.x / 2),
                         (place.y % 2 * 2 + place.x % 2) * QUAD);
    }
};

/* A fused engine leaves two plain sums in SUMMARY: for moments, of the values and of their squares. */
DEVICE ChannelTally tally_of_engine(const KernelArgs &args, int64_t channel) {
    const float count = (float)args.tiling.pixels, first = cell(args, ROLE_SUMMARY, 0, channel),
                second = cell(args, ROLE_SUMMARY, 1, channel);
    if (args.sums != SUMS_MOMENTS)
        return {count, first, second};
    return {count, first / count, rectified(second - first / count * first)};
}

/* Merges the tallies that the blocks of a pass left. RESULT takes both sums. Without TABLE, TARGET and
 * TARGET2 add one each. */
KERNEL totals_kernel(const KernelArgs args) {
    constexpr int ROWS = BLOCK_THREADS / TOTAL_LANES;
    const int row = threadIdx.x / TOTAL_LANES;
    const int64_t channels = args.tiling.channels;
    const int64_t channel = (int64_t)blockIdx.x * TOTAL_LANES + threadIdx.x % TOTAL_LANES;
    ChannelTally total = {};
    for (int block = row; channel < channels && block < args.tiling.pixel_blocks; block += ROWS)
        total = merged(args.sums, total, ((const ChannelTally *)args.partials)[block * channels + channel]);
    ChannelTally *tallies = (ChannelTally *)shared_floats<BLOCK_THREADS * TALLY_FLOATS>();
    tallies[threadIdx.x] = total;
    __syncthreads();
    if (row != 0 || channel >= channels)
        return;
    total = floats_of(args, ROLE_SUMMARY) ? tally_of_engine(args, channel)
                                          : merged_rows(args.sums, tallies + threadIdx.x, ROWS, TOTAL_LANES);
    const bool is_forward = args.sums == SUMS_MOMENTS;
    const NormSums sums = {channel, total.first, is_forward ? total.second / total.count : total.second,
                           total.count, args.stages.norm_epsilon};
    if (floats_of(args, ROLE_RESULT)) {
        cell(args, ROLE_RESULT, 0, channel) = sums.first;
        cell(args, ROLE_RESULT, 1, channel) = sums.second;
    }
    if (floats_of(args, ROLE_TABLE) && is_forward) {
        finish_moments<ROLE_GAMMA, ROLE_TABLE>(args, sums);
        if (floats_of(args, ROLE_TARGET))
            track_moments(args, sums);
    } else if (floats_of(args, ROLE_TABLE)) {
        finish_gradients<ROLE_GAMMA, ROLE_TABLE>(args, sums);
    } else {
        if (floats_of(args, ROLE_TARGET))
            cell(args, ROLE_TARGET, 0, channel) += sums.first;
        if (floats_of(args, ROLE_TARGET2))
            cell(args, ROLE_TARGET2, 0, channel) += sums.second;
    }
}

/* clang-format off */
const KernelEntry cvy_map_kernels[] = {
    PLAIN_PASS("map", Map)
    NARROW_PASS("bn_grad_apply", NormGrad, HAS(BN_INPUT) | HAS(WEIGHT) | HAS(ADDEND) | OTHER_NORM_SUMS)
    NARROW_PASS("bias", Bias, HAS(WEIGHT))
    NARROW_PASS("dropout", Dropout, HAS(INDICES))
    NARROW_PASS("image", Image, 0)
    NARROW_PASS("transpose", Transpose, 0)
    PLAIN_PASS("frame", Frame)
    NARROW_PASS("fold", Fold, 0)
    NARROW_PASS("unfold", Unfold, HAS(ADDEND))
    TUNED_MAPS(TUNED_PASS)
    {"totals", (const void *)totals_kernel},
    {}};
/* clang-format on */
