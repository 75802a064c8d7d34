/* Sums within one image or one pixel, and the layer norm that is made of them. */
#include "backend/cuda/kernels/pass.cuh"

/* RESULT = the mean of X over each image, or the sum of X * DY. A block takes some channels of one image,
 * since a thread for each result would leave most of the GPU idle. */
template <class Form> KERNEL image_sums_kernel(const KernelArgs args) {
    using Values = typename Form::Values;
    const Tiling &tiling = args.tiling;
    const uint32_t image = blockIdx.x / tiling.channel_blocks, block = blockIdx.x % tiling.channel_blocks;
    const int lanes = tiling.lanes, row = threadIdx.x / lanes, rows = BLOCK_THREADS / lanes;
    const Form form = {args, ((int64_t)block * lanes + threadIdx.x % lanes) * Form::WIDTH};
    Values sums = {};
    if (form.channel < tiling.channels) {
        const Prologue<Form> prologue(form);
        const float share = 1.0f / (float)tiling.image_pixels;
        for (int within = row; within < tiling.image_pixels; within += rows) {
            const uint32_t pixel = image * tiling.image_pixels + within;
            const Values weights = form.has(ROLE_DY) ? Values(form.load(ROLE_DY, pixel)) : Values{};
            const Values x = prologue(form, image, form.load(ROLE_X, pixel));
            EACH(i, Form::WIDTH) sums[i] = fmaf(x[i], form.has(ROLE_DY) ? weights[i] : share, sums[i]);
        }
    }
    Values *all = (Values *)shared_floats<BLOCK_THREADS * Form::WIDTH>();
    all[threadIdx.x] = sums;
    __syncthreads();
    if (row != 0 || form.channel >= tiling.channels)
        return;
    for (int other = 1; other < rows; other++)
        EACH(i, Form::WIDTH) sums[i] += all[other * lanes + threadIdx.x][i];
    form.store(ROLE_RESULT, image, sums);
}

/* The columns of SUMMARY, which has a row for each pixel. g is DY * WEIGHT, and u the standardized X. */
enum { PIXEL_MEAN, PIXEL_INVERSE_DEVIATION, PIXEL_G, PIXEL_G_TIMES_U };

/* The lanes of a row share one pixel. Sums are taken about its first value, which keeps a large mean from
 * cancelling the variance. */
template <class Form> KERNEL pixel_sums_kernel(const KernelArgs args) {
    using Values = typename Form::Values;
    const Tiling &tiling = args.tiling;
    const int lanes = tiling.lanes, lane = threadIdx.x % lanes;
    const uint32_t pixel = blockIdx.x * (BLOCK_THREADS / lanes) + threadIdx.x / lanes;
    const bool is_inside = pixel < tiling.pixels;
    const float origin = is_inside ? Values(Form{args, 0}.load(ROLE_X, pixel))[0] : 0.0f;
    Quad sums = {};
    for (int64_t channel = lane * Form::WIDTH; is_inside && channel < tiling.channels;
         channel += lanes * Form::WIDTH) {
        const Form form = {args, channel};
        const Values x = form.load(ROLE_X, pixel), gamma = form.row(ROLE_WEIGHT, 0);
        const Values dy = form.has(ROLE_DY) ? Values(form.load(ROLE_DY, pixel)) : Values{};
        EACH(i, Form::WIDTH) {
            const float offset = Form::WIDTH > QUAD || channel + i < tiling.channels ? x[i] - origin : 0.0f;
            sums[PIXEL_MEAN] += offset;
            sums[PIXEL_INVERSE_DEVIATION] = fmaf(offset, offset, sums[PIXEL_INVERSE_DEVIATION]);
            sums[PIXEL_G] = fmaf(dy[i], gamma[i], sums[PIXEL_G]);
            sums[PIXEL_G_TIMES_U] = fmaf(dy[i] * gamma[i], offset, sums[PIXEL_G_TIMES_U]);
        }
    }
    Quad *all = (Quad *)shared_floats<BLOCK_THREADS * QUAD>();
    all[threadIdx.x] = sums;
    __syncthreads();
    if (lane != 0 || !is_inside)
        return;
    for (int other = 1; other < lanes; other++)
        EACH(i, QUAD) sums[i] += all[threadIdx.x + other][i];
    EACH(i, QUAD) sums[i] /= (float)tiling.channels;
    const float offset = sums[PIXEL_MEAN],
                variance = rectified(sums[PIXEL_INVERSE_DEVIATION] - offset * offset);
    const float r = 1.0f / sqrtf(variance + args.attributes.norm.epsilon);
    const Quad facts = {
        {origin + offset, r, sums[PIXEL_G], (sums[PIXEL_G_TIMES_U] - offset * sums[PIXEL_G]) * r}};
    Packed<DTYPE_F32, QUAD>::of(facts).store(args.operands[ROLE_SUMMARY], pixel, 0);
}

template <class Form> struct LayerNorm : Summing<Form> {
    static constexpr int DEPTH = Form::DEPTH > 2 ? 2 : Form::DEPTH;
    using Values = typename Form::Values;
    struct Fetched {
        typename Form::Fetched x, dy;
        Quad facts;
    };
    Values gamma, beta;

    METHOD explicit LayerNorm(const Form &form)
        : gamma(form.row(ROLE_WEIGHT, 0)), beta(form.row(ROLE_BETA, 0)) {
    }

    METHOD Fetched fetch(const Form &form, const Pixel &place) const {
        return {form.load(ROLE_X, place.pixel),
                form.has(ROLE_DY) ? form.load(ROLE_DY, place.pixel) : typename Form::Fetched{},
                Packed<DTYPE_F32, QUAD>::load(form.args.operands[ROLE_SUMMARY], place.pixel, 0)};
    }

    /* With DY it gives the gradient, and the sums are those of DY and of DY * u. */
    METHOD Values finish(const Form &form, const Pixel &, const Fetched &fetched, Values &u) const {
        const Quad &facts = fetched.facts;
        Values v = fetched.dy;
        u = fetched.x;
        EACH(i, Form::WIDTH) {
            u[i] = (u[i] - facts[PIXEL_MEAN]) * facts[PIXEL_INVERSE_DEVIATION];
            v[i] = form.has(ROLE_DY)
                       ? (fmaf(v[i], gamma[i], -facts[PIXEL_G]) - u[i] * facts[PIXEL_G_TIMES_U]) *
                             facts[PIXEL_INVERSE_DEVIATION]
                       : fmaf(u[i], gamma[i], beta[i]);
        }
        return v;
    }

    METHOD Values summed(const Fetched &fetched, const Values &) const {
        return fetched.dy;
    }
};

#define TUNED_SUMS_IN(type, name, kernel, pattern)                                                           \
    {name "-tuned", (const void *)kernel<Tuned<type, pattern>>, type, pattern},
#define TUNED_SUMS(...) TUNED_SUMS_IN(DTYPE_BF16, __VA_ARGS__) TUNED_SUMS_IN(DTYPE_F16, __VA_ARGS__)

/* clang-format off */
const KernelEntry cvy_reduce_kernels[] = {
    {"image_sums", (const void *)image_sums_kernel<Plain>},
    {"pixel_sums", (const void *)pixel_sums_kernel<Plain>},
    NARROW_PASS("layer_norm", LayerNorm, LAYER_FACTS | HAS(BETA) | HAS(DY) | HAS(TARGET) | HAS(TARGET2))
    TUNED_REDUCTIONS(TUNED_SUMS)
    TUNED_LAYER_NORMS(TUNED_PASS)
    {}};
/* clang-format on */
