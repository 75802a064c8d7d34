/* Takes one thread's values through the epilogue: begin, feed it any pixels, and end with the whole team. */
#pragma once

#include "backend/cpu/kernels/call.h"

#define cvy_feed_begin CVY_ISA_SYMBOL(cvy_feed_begin)
#define cvy_feed CVY_ISA_SYMBOL(cvy_feed)
#define cvy_feed_end CVY_ISA_SYMBOL(cvy_feed_end)

/* The first rows of a thread's scratch, which hold its sums: those of the block at hand, and the totals. */
enum { BLOCK_SUM_ROWS = sizeof(ChannelSums) / sizeof(Vec), SUM_ROWS = 2 * BLOCK_SUM_ROWS };

typedef struct {
    Epilogue epilogue;
    Range channels;
    ChannelSums *totals;
    int64_t folded_pixels, pending_pixels;

    View source; /* during a feed */
    int64_t source_shift;
} Feed;

Feed cvy_feed_begin(const VectorCall *call, const TeamMember *member);
/* `source` holds the values of the result's `pixels`, beginning at its own pixel `source_pixel`. */
void cvy_feed(Feed *feed, View source, int64_t source_pixel, Range pixels);
void cvy_feed_end(Feed *feed, const VectorCall *call, const TeamMember *member);
