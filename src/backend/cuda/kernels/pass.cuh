/* One pass over a feature map: an anchor makes each pixel's values, and the epilogue takes them from there.
 *
 * An anchor is a template over the form. `fetch` only loads, and `finish` makes values of what it gave. */
#pragma once

#include "backend/cuda/kernels/stages.cuh"
#include "backend/cuda/kernels/tally.cuh"

/* A pixel of the result. What an anchor does not use of it is not computed. */
struct Pixel {
    uint32_t pixel, image;
    int32_t y, x;
};

DEVICE Pixel place_of(const Tiling &tiling, uint32_t pixel) {
    uint32_t image = pixel / (uint32_t)tiling.image_pixels, within = pixel - image * tiling.image_pixels;
    uint32_t y = within / (uint32_t)tiling.row_pixels;
    return {pixel, image, (int32_t)y, (int32_t)(within - y * tiling.row_pixels)};
}

DEVICE uint32_t pixel_at(const View &view, uint32_t image, int y, int x) {
    return (image * view.h + y) * view.w + x;
}

/* The base of all anchors. */
template <class Form> struct Summing {
    /* What the sums take, given what was fetched and what the epilogue made of it. */
    template <class Fetched>
    METHOD typename Form::Values summed(const Fetched &, const typename Form::Values &v) const {
        return v;
    }
};

/* The base of anchors that do all their work in `fetch`, one pixel at a time. */
template <class Form> struct Eager : Summing<Form> {
    static constexpr int DEPTH = 1;
    using Fetched = typename Form::Values;

    METHOD Fetched finish(const Form &, const Pixel &, const Fetched &values, Fetched &) const {
        return values;
    }
};

/* `partner` starts as BN_INPUT, and is what the second sum multiplies by. */
template <class Form, class Anchor>
DEVICE void pass_pixels(const Form &form, uint32_t row, uint32_t rows, RunningSums<Form::WIDTH> &sums) {
    constexpr int DEPTH = Anchor::DEPTH;
    const Tiling &tiling = form.args.tiling;
    const Anchor anchor(form);
    const Epilogue<Form> epilogue(form);
    if (!Form::IS_COARSE)
        sums.origin = form.row(ROLE_BN_MOMENTS, 0);
    /* There are fewer than 2^31 pixels, so these do not wrap. */
    const uint32_t pixels = (uint32_t)tiling.pixels, span = rows * DEPTH;
    for (uint32_t first = blockIdx.y * span + row; first < pixels; first += gridDim.y * span) {
        typename Anchor::Fetched anchored[DEPTH];
        typename Epilogue<Form>::Fetched others[DEPTH];
        typename Form::Fetched bn_input[DEPTH] = {};
        EACH(d, DEPTH) {
            /* Past the end it loads its first pixel again, which costs less than a branch. */
            const Pixel place = place_of(tiling, first + d * rows < pixels ? first + d * rows : first);
            anchored[d] = anchor.fetch(form, place);
            others[d] = epilogue.fetch(form, place.pixel);
            if (form.has(ROLE_BN_INPUT))
                bn_input[d] =
                    form.gates_by_bn_input() ? others[d].gate : form.load(ROLE_BN_INPUT, place.pixel);
        }
        EACH(d, DEPTH) {
            const Pixel place = place_of(tiling, first + d * rows);
            if (d > 0 && place.pixel >= pixels)
                break;
            typename Form::Values partner = bn_input[d], v = anchor.finish(form, place, anchored[d], partner);
            const typename Form::Values stored = epilogue.apply(form, place.image, others[d], partner, v);
            if (form.sums() != SUMS_NONE)
                sums.add(form.sums(), anchor.summed(anchored[d], v), partner, d == 0);
            if (form.has(ROLE_RESULT))
                form.store(ROLE_RESULT, place.pixel, stored);
            if (form.has(ROLE_BITS))
                byte_of_bits(form, ROLE_BITS, place.pixel) = (uint8_t)form.positive_bits(stored);
        }
    }
    if (Form::IS_COARSE && form.has(ROLE_BN_MOMENTS)) {
        const typename Form::Values mean = form.row(ROLE_BN_MOMENTS, 0);
        EACH(i, Form::WIDTH) sums.second[i] -= mean[i] * sums.first[i];
    }
}

template <template <class> class Anchor, class Form> KERNEL pass_kernel(const KernelArgs args) {
    const uint32_t lanes = args.tiling.lanes, row = threadIdx.x / lanes;
    const Form form = {args, ((int64_t)blockIdx.x * lanes + threadIdx.x - row * lanes) * Form::WIDTH};
    RunningSums<Form::WIDTH> sums = {};
    if (form.channel < args.tiling.channels)
        pass_pixels<Form, Anchor<Form>>(form, row, BLOCK_THREADS / lanes, sums);
    if (form.sums() != SUMS_NONE)
        sums.publish(args, form.sums());
}

#define PLAIN_PASS(name, Anchor) {name, (const void *)pass_kernel<Anchor, Plain>},
/* For an anchor that takes little of the epilogue or none. */
#define NARROW_PASS(name, Anchor, features)                                                                  \
    {name, (const void *)pass_kernel<Anchor, PlainWith<MAPPED | (features)>>},
#define TUNED_PASS_IN(type, name, Anchor, pattern)                                                           \
    {name "-tuned", (const void *)pass_kernel<Anchor, Tuned<type, pattern>>, type, pattern},
#define TUNED_PASS(...) TUNED_PASS_IN(DTYPE_BF16, __VA_ARGS__) TUNED_PASS_IN(DTYPE_F16, __VA_ARGS__)
