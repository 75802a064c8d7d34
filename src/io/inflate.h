/* gzip and zlib streams in memory. */
#pragma once

#include "io/bytes.h"

static inline bool cvy_is_gzip(const uint8_t *data, int64_t size_bytes) {
    return size_bytes >= 2 && data[0] == 0x1f && data[1] == 0x8b;
}

/* Replaces the contents of `out`, which keeps what was unpacked even after a failure. `name` is for messages.
 */
convoy_status cvy_inflate(const char *name, const uint8_t *data, int64_t size_bytes, int64_t limit_bytes,
                          Bytes *out, convoy_error *err);
/* Reads a file into the empty `out`, unpacking it if it is gzipped. The caller frees it, even after a
 * failure. */
convoy_status cvy_read_unpacked(const char *path, int64_t limit_bytes, Bytes *out, convoy_error *err);
