/* Places buffers with known lifetimes in one arena. */
#pragma once

#include "base/array.h"

typedef struct {
    int64_t size_bytes;
    int32_t first, last; /* both steps included */
    int64_t offset_bytes;
} Buffer;

typedef CVY_ARRAY(Buffer) BufferList;

/* Largest first, each into the tightest gap. Returns the arena's size, or -1 when memory runs out. */
int64_t cvy_buffers_place(Buffer *buffers, int64_t count);
/* Whether two buffers that live at once share a byte. */
bool cvy_buffers_overlap(const Buffer *buffers, int64_t count);
