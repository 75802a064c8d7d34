/* What the readers of binary formats share. */
#pragma once

#include "base/array.h"
#include "base/error.h"

typedef CVY_ARRAY(uint8_t) Bytes;

/* An unsigned number of up to four bytes. */
static inline uint32_t cvy_read_unsigned(const uint8_t *data, int size_bytes, bool big_endian) {
    uint32_t value = 0;
    for (int i = 0; i < size_bytes; i++)
        value = value << 8 | data[big_endian ? i : size_bytes - 1 - i];
    return value;
}

#define CVY_LACKS_LIBRARY(err, what, library)                                                                \
    CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,                                                                  \
             "%s needs %s, which this build lacks; run `make deps` and `make`", what, library)
