/* Depthwise windows of the common widths, on one vector of channels. They slide along a line, so that each
 * input that is loaded meets every tap in registers. */
#pragma once

#include "backend/cpu/conv/patches.h"

#define cvy_sliding_kernels CVY_ISA_SYMBOL(cvy_sliding_kernels)

/* Places in a tile. With a line of the widest window's taps, they fill the 16 registers of AVX2. */
enum { SLIDE_PLACES = 7 };

/* Tap (r, s) of place (y, x) reads input[y * line_step + r * tap_step + (x * step + s) * stride]. Its weight
 * is at (r * width + s) * weight_step, and the place's value at (y * places + x) * value_step. */
typedef struct {
    int64_t lines, places, height;
    int64_t line_step, tap_step, stride, weight_step, value_step;
} Slide;

typedef struct {
    /* Works in whole tiles, so it reads and writes beyond the last line's end. */
    void (*convolve)(const Slide *slide, const float *input, const float *weights, float *values,
                     Lookahead *ahead);
    /* Adds to the weights' gradient, from that of the values. */
    void (*correlate)(const Slide *slide, const float *input, float *weights, const float *values,
                      Lookahead *ahead);
} SlidingKernels;

/* NULL for a window that has none. */
const SlidingKernels *cvy_sliding_kernels(TapAxis across);
