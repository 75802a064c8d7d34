/* Runs of pixels, channels or elements, and their division. */
#pragma once

#include "base/sizes.h"

typedef struct {
    int64_t begin, end;
} Range;

static inline int64_t cvy_range_size(Range range) {
    return range.end - range.begin;
}

static inline Range cvy_range_from(int64_t begin, int64_t size, int64_t limit) {
    return (Range){begin, cvy_min(begin + size, limit)};
}

/* The index-th of `parts` nearly equal shares of `total`, cut at multiples of `unit`. */
static inline Range cvy_range_share(int64_t total, int64_t unit, int64_t parts, int64_t index) {
    int64_t units = cvy_ceil_div(total, unit);
    return (Range){cvy_min(cvy_share_begin(units, parts, index) * unit, total),
                   cvy_min(cvy_share_begin(units, parts, index + 1) * unit, total)};
}
