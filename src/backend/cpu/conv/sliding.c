#include "backend/cpu/conv/sliding.h"

#define EACH(i, count) VEC_UNROLL for (int i = 0; i < (count); i++) /* NOLINT(bugprone-macro-parentheses) */

enum { MOST_WIDTH = 7 };

/* Keeps a vector in a register; the compiler would rather load it again for each use. */
VEC_INLINE Vec held(Vec v) {
#if defined(CVY_ISA_AVX2) || defined(CVY_ISA_AVX512)
    __asm__("" : "+v"(v));
#endif
    return v;
}

VEC_INLINE void convolve_tile(int width, int step, const Slide *slide, const float *input,
                              const float *weights, float *values) {
    Vec sums[SLIDE_PLACES], taps[MOST_WIDTH];
    EACH(x, SLIDE_PLACES) sums[x] = vec_zero();
    for (int64_t r = 0; r < slide->height; r++, input += slide->tap_step) {
        EACH(s, width) taps[s] = vec_load(weights), weights += slide->weight_step;
        const float *from = input;
        EACH(at, (SLIDE_PLACES - 1) * step + width) {
            const Vec v = held(vec_load(from));
            from += slide->stride;
            EACH(s, width) {
                if (at >= s && (at - s) % step == 0 && (at - s) / step < SLIDE_PLACES)
                    sums[(at - s) / step] = vec_fma(v, taps[s], sums[(at - s) / step]);
            }
        }
    }
    EACH(x, SLIDE_PLACES) vec_store(values, sums[x]), values += slide->value_step;
}

VEC_INLINE void convolve(int width, int step, Slide slide, const float *input, const float *weights,
                         float *values, Lookahead *ahead) {
    for (int64_t y = 0; y < slide.lines; y++)
        for (int64_t x = 0; x < slide.places; x += SLIDE_PLACES) {
            lookahead_fetch(ahead, ahead->per_tile);
            convolve_tile(width, step, &slide, input + y * slide.line_step + x * step * slide.stride, weights,
                          values + (y * slide.places + x) * slide.value_step);
        }
}

/* A narrow window has two sets of sums, so that fewer wait for each other. */
VEC_INLINE void correlate_tile(int width, int step, int places, const Slide *slide, const float *input,
                               const float *values, Vec sums[2][MOST_WIDTH]) {
    Vec gradients[SLIDE_PLACES];
    EACH(x, places) gradients[x] = vec_load(values), values += slide->value_step;
    EACH(at, (places - 1) * step + width) {
        const Vec v = held(vec_load(input));
        input += slide->stride;
        EACH(s, width) {
            const int x = (at - s) / step, set = 2 * width + SLIDE_PLACES < VEC_REGISTERS ? x % 2 : 0;
            if (at >= s && (at - s) % step == 0 && x < places)
                sums[set][s] = vec_fma(v, gradients[x], sums[set][s]);
        }
    }
}

VEC_INLINE void correlate(int width, int step, Slide slide, const float *input, float *weights,
                          const float *values, Lookahead *ahead) {
    for (int64_t r = 0; r < slide.height; r++, input += slide.tap_step) {
        Vec sums[2][MOST_WIDTH];
        EACH(s, width) sums[0][s] = sums[1][s] = vec_zero();
        lookahead_fetch(ahead, ahead->per_tile);
        for (int64_t y = 0; y < slide.lines; y++) {
            const float *line = input + y * slide.line_step,
                        *gradients = values + y * slide.places * slide.value_step;
            int64_t x = 0;
            for (; x + SLIDE_PLACES <= slide.places; x += SLIDE_PLACES)
                correlate_tile(width, step, SLIDE_PLACES, &slide, line + x * step * slide.stride,
                               gradients + x * slide.value_step, sums);
            for (; x < slide.places; x++)
                correlate_tile(width, step, 1, &slide, line + x * step * slide.stride,
                               gradients + x * slide.value_step, sums);
        }
        EACH(s, width)
        vec_store(weights, vec_load(weights) + (sums[0][s] + sums[1][s])), weights += slide.weight_step;
    }
}

/* Widths and steps. The narrow ones are the phases of strided windows' data gradients. */
#define EACH_WINDOW(X) X(1, 1) X(2, 1) X(3, 1) X(5, 1) X(7, 1) X(3, 2) X(5, 2)
#define DEFINE_KERNELS(width, step)                                                                          \
    static void convolve_##width##_##step(const Slide *slide, const float *input, const float *weights,      \
                                          float *values, Lookahead *ahead) {                                 \
        convolve(width, step, *slide, input, weights, values, ahead);                                        \
    }                                                                                                        \
    static void correlate_##width##_##step(const Slide *slide, const float *input, float *weights,           \
                                           const float *values, Lookahead *ahead) {                          \
        correlate(width, step, *slide, input, weights, values, ahead);                                       \
    }
#define LIST_KERNELS(width, step) {width, step, {convolve_##width##_##step, correlate_##width##_##step}},

EACH_WINDOW(DEFINE_KERNELS)

const SlidingKernels *cvy_sliding_kernels(TapAxis across) {
    static const struct {
        int width, step;
        SlidingKernels kernels;
    } windows[] = {EACH_WINDOW(LIST_KERNELS)};
    for (int i = 0; i < CVY_COUNT_OF(windows); i++)
        if (windows[i].width == across.taps && windows[i].step == across.step && across.spacing == 1)
            return &windows[i].kernels;
    return NULL;
}
