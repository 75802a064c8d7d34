/* What the host knows of our own GPU kernels. All take a KernelArgs and BLOCK_THREADS threads a block, and
 * ops/ops.h defines what they compute. Sums are taken in two launches and a fixed order, without atomics, so
 * the same operands give the same bits. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "ops/ops.h"

enum {
    BLOCK_THREADS = 256,
    QUAD = 4,        /* channels in one access of a plain kernel */
    TUNED_WIDTH = 8, /* and of a tuned one, which takes 16-bit types */
    TUNED_BYTES = 16,
    MAX_BLOCKS = 1056, /* of a pass that loops: eight for each of an H100's multiprocessors */
    TALLY_FLOATS = 3,  /* in the partial sums of one channel */
    TOTAL_LANES = 8,   /* channels whose partial sums one block merges */
    MAX_SUM_SOURCES = 128
};

/* A block is `lanes` threads across the channels by BLOCK_THREADS / lanes across the pixels. A thread keeps
 * its `width` channels, and so their coefficients and sums, while it loops over pixels. The tiling depends on
 * the node alone, so sums are taken in the same order on every GPU. */
typedef struct {
    int64_t pixels, channels;
    int32_t image_pixels, row_pixels;
    int32_t width, lanes;
    int32_t channel_blocks, pixel_blocks;
} Tiling;

/* A tensor in device memory. `data` is NULL where the operand is absent. */
typedef struct {
    void *data;
    int64_t stride; /* between pixels */
    int64_t c;
    int32_t n, h, w;
    int16_t dtype;
    bool has_quads; /* every pixel can be accessed QUAD channels at a time */
} View;

/* What a pass sums in each channel: the moments, or its values and their products with a partner. */
typedef enum { SUMS_NONE, SUMS_MOMENTS, SUMS_PRODUCTS } SumKind;

typedef struct {
    union {
        View operands[ROLE_COUNT];
        struct { /* Device.sum */
            View to;
            const void *sources[MAX_SUM_SOURCES];
        } sum;
    };
    Stages stages;
    Attributes attributes;
    Tiling tiling;
    int32_t sums;    /* SumKind */
    float *partials; /* what one launch of a node leaves for the next */
} KernelArgs;

/* A plain kernel takes any type, alignment and stages. A tuned one is compiled for one type and `pattern`. */
typedef struct {
    const char *name;
    const void *function;
    int32_t dtype;
    Features pattern;
} KernelEntry;

/* Each file's kernels, ended by a NULL name. */
extern const KernelEntry cvy_loss_kernels[], cvy_map_kernels[], cvy_norm_kernels[], cvy_pool_kernels[],
    cvy_reduce_kernels[], cvy_update_kernels[];

#ifdef __cplusplus
}
#endif
