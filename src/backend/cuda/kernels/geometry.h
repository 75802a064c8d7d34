/* The shapes of launches, which both the kernels and the planning of their scratch depend on. */
#pragma once

#include <stdint.h>

enum {
    BLOCK_THREADS = 256,
    QUAD = 4,          /* channels in one vector access */
    MAX_BLOCKS = 1056, /* of a pass that loops: eight for each of an H100's multiprocessors */
    TALLY_FLOATS = 3   /* in the partial sums of one channel */
};

/* A block is `lanes` threads across the channels by BLOCK_THREADS / lanes across the pixels. A thread keeps
 * its `width` channels, and so their coefficients and sums, while it loops over pixels. The tiling depends on
 * the node alone, so sums are taken in the same order on every GPU. */
typedef struct {
    int64_t pixels, channels;
    int32_t width; /* QUAD or 1 */
    int32_t lanes;
    int32_t channel_blocks, pixel_blocks;
} Tiling;
