#include "plan/lower/buffers.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/graph.h"

static bool live_together(const Buffer *a, const Buffer *b) {
    return a->first <= b->last && b->first <= a->last;
}

static int largest_first(const void *left, const void *right) {
    const Buffer *a = *(Buffer *const *)left, *b = *(Buffer *const *)right;
    if (a->size_bytes != b->size_bytes)
        return a->size_bytes > b->size_bytes ? -1 : 1;
    return a < b ? -1 : a > b;
}

/* `placed` is sorted by offset. */
static int64_t tightest_gap(const Buffer *placed, int64_t count, const Buffer *buffer) {
    int64_t free_from = 0, best = -1, best_gap = INT64_MAX;
    for (int64_t i = 0; i < count; i++) {
        if (!live_together(&placed[i], buffer))
            continue;
        int64_t gap = placed[i].offset_bytes - free_from;
        if (gap >= buffer->size_bytes && gap < best_gap)
            best = free_from, best_gap = gap;
        free_from =
            cvy_max(free_from, cvy_round_up(placed[i].offset_bytes + placed[i].size_bytes, BUFFER_ALIGNMENT));
    }
    return best >= 0 ? best : free_from;
}

int64_t cvy_buffers_place(Buffer *buffers, int64_t count) {
    Buffer **order = calloc((size_t)count + 1, sizeof *order);
    Buffer *placed = calloc((size_t)count + 1, sizeof *placed);
    int64_t end = order && placed ? 0 : -1;
    for (int64_t i = 0; i < count && end == 0; i++) {
        order[i] = &buffers[i];
        buffers[i].offset_bytes = 0;
    }
    if (end == 0)
        qsort(order, (size_t)count, sizeof *order, largest_first);
    for (int64_t i = 0; i < count && end >= 0 && order[i]->size_bytes > 0; i++) {
        Buffer *buffer = order[i];
        buffer->offset_bytes = tightest_gap(placed, i, buffer);
        end = cvy_max(end, cvy_round_up(buffer->offset_bytes + buffer->size_bytes, BUFFER_ALIGNMENT));
        int64_t at = i;
        while (at > 0 && placed[at - 1].offset_bytes > buffer->offset_bytes)
            at--;
        memmove(&placed[at + 1], &placed[at], (size_t)(i - at) * sizeof *placed);
        placed[at] = *buffer;
    }
    free(order);
    free(placed);
    return end;
}

bool cvy_buffers_overlap(const Buffer *buffers, int64_t count) {
    for (const Buffer *a = buffers; a < buffers + count; a++)
        for (const Buffer *b = buffers; b < a; b++)
            if (live_together(a, b) &&
                cvy_max(a->offset_bytes, b->offset_bytes) <
                    cvy_min(a->offset_bytes + a->size_bytes, b->offset_bytes + b->size_bytes))
                return true;
    return false;
}
