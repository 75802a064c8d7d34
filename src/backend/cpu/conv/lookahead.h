/* A list of memory that the next step will touch. The multiplication prefetches it a little at a time, so
 * that memory traffic runs beside arithmetic rather than between it. */
#pragma once

#include <string.h>

#include "backend/cpu/conv/grid.h"
#include "backend/cpu/stages/strip.h"

enum { LINE_BYTES = 64, LOOKAHEAD_ENTRY_BYTES = 256, LOOKAHEAD_CAPACITY = 3072 };

typedef struct {
    int64_t count, next, per_tile;
    const char *entries[LOOKAHEAD_CAPACITY];
} Lookahead;

static inline void lookahead_clear(Lookahead *ahead) {
    ahead->count = ahead->next = ahead->per_tile = 0;
}

/* What does not fit is left to the hardware. */
static inline void lookahead_add(Lookahead *ahead, const void *memory, int64_t size_bytes) {
    const char **entry = ahead->entries + ahead->count;
    const int64_t count =
        cvy_min(cvy_ceil_div(size_bytes, LOOKAHEAD_ENTRY_BYTES), LOOKAHEAD_CAPACITY - ahead->count);
    ahead->count += count;
    for (int64_t i = 0; i < count; i++)
        entry[i] = (const char *)memory + i * LOOKAHEAD_ENTRY_BYTES;
}

static inline void lookahead_add_pixels(Lookahead *ahead, const View *map, Range pixels, Range channels) {
    int64_t bytes = cvy_dtype_bytes(map->dtype), stride = map->stride * bytes;
    const char *first = (const char *)map->data + channels.begin * bytes;
    if (cvy_range_size(channels) == map->stride)
        lookahead_add(ahead, first + pixels.begin * stride, cvy_range_size(pixels) * stride);
    else
        for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++)
            lookahead_add(ahead, first + pixel * stride, cvy_range_size(channels) * bytes);
}

/* Takes over the next shares of another list. */
static inline void lookahead_take(Lookahead *ahead, Lookahead *other, int64_t shares) {
    int64_t count = cvy_min(cvy_min(shares * other->per_tile, other->count - other->next),
                            LOOKAHEAD_CAPACITY - ahead->count);
    memcpy(ahead->entries + ahead->count, other->entries + other->next,
           (size_t)count * sizeof *ahead->entries);
    ahead->count += count;
    other->next += count;
}

static inline void lookahead_fetch(Lookahead *ahead, int64_t entries) {
    const int64_t end = cvy_min(ahead->next + entries, ahead->count);
    for (int64_t entry = ahead->next; entry < end; entry++) {
        VEC_UNROLL
        for (int at = 0; at < LOOKAHEAD_ENTRY_BYTES; at += LINE_BYTES)
            __builtin_prefetch(ahead->entries[entry] + at, 0, 3);
    }
    ahead->next = end;
}

/* Shares the list out among the next `tiles` tiles. */
static inline void lookahead_spread(Lookahead *ahead, int64_t tiles) {
    ahead->per_tile = cvy_ceil_div(ahead->count - ahead->next, cvy_max(tiles, 1));
}
