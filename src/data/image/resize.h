/* Antialiased bilinear and bicubic resizing with Pillow's arithmetic, and so with its results to the bit:
 * weights of 22 bits, columns before rows, and rounding to bytes in between. */
#pragma once

#include "data/image/image.h"

enum { WEIGHT_BITS = 22, TAP_GROUP = 2, ROW_GROUP = 4 };

/* Output i is centred on the source coordinate origin + (first + i + 0.5) * scale. */
typedef struct {
    double origin, scale;
    int first, count;
    int begin, end; /* the source pixels that may be read */
    bool reversed;
} ResizeAxis;

typedef struct {
    int32_t begin, count;
} TapSpan;

/* Which source pixels make each output, and their weights. */
typedef struct {
    CVY_ARRAY(TapSpan) spans;
    CVY_ARRAY(int32_t) weights; /* `stride` for each output, padded with zeros */
    int stride;                 /* a multiple of TAP_GROUP */
    int begin, end;             /* the source pixels that all outputs together read */
} Taps;

typedef struct {
    /* Resizes ROW_GROUP rows, where from[r] is at source pixel taps->begin. May read 16 bytes past a row's
     * last tap, and write one byte past each output row. */
    void (*across)(const Taps *taps, const uint8_t *const *from, uint8_t *const *to);
    /* Blends `count` rows that lie `stride` apart. */
    void (*down)(const uint8_t *from, int64_t stride, const int32_t *weights, int count, uint8_t *to,
                 int64_t row_bytes);
} ResizeKernels;

extern const ResizeKernels cvy_resize_portable;
/* NULL where the processor lacks AVX2. */
const ResizeKernels *cvy_resize_avx2(void);

/* A zeroed one is ready, and takes the fastest kernels unless others are set. */
typedef struct {
    const ResizeKernels *kernels;
    bool bicubic;
    Taps columns, rows;
    Bytes between;
} Resizer;

/* Sets up a resize, and gives the part of the source that it reads. */
convoy_status cvy_resizer_prepare(Resizer *resizer, const ResizeAxis *x, const ResizeAxis *y, Box *needed,
                                  convoy_error *err);
void cvy_resizer_run(const Resizer *resizer, const Picture *in, uint8_t *out);
void cvy_resizer_release(Resizer *resizer);
