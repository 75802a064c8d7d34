#include <assert.h>
#include <stdlib.h>

#include "data/index/idx.h"
#include "fuzz/target.h"
#include "io/inflate.h"

static void parse(const uint8_t *data, int64_t size_bytes) {
    IdxShape shape;
    if (cvy_idx_parse("fuzz", data, size_bytes, &shape, NULL) == CONVOY_OK)
        assert(shape.offset + shape.sizes[0] * shape.sizes[1] * shape.sizes[2] * shape.sizes[3] ==
               size_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Bytes unpacked = {0};
    if (cvy_is_gzip(data, (int64_t)size) &&
        cvy_inflate("fuzz", data, (int64_t)size, 1 << 20, &unpacked, NULL) == CONVOY_OK)
        parse(unpacked.items, unpacked.count);
    parse(data, (int64_t)size);
    free(unpacked.items);
    return 0;
}
