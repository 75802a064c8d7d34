#include <stdlib.h>

#include "data/stream/message.h"
#include "fuzz/target.h"

/* msgpack-c asks for the room that an array claims, and is content to be refused. */
const char *__asan_default_options(void);
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=64";
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    WireBatch message;
    convoy_error err;
    if (cvy_message_parse(data, (int64_t)size, &message, &err) != CONVOY_OK ||
        cvy_message_check(&message, 2, &err) != CONVOY_OK)
        return 0;
    int32_t *labels = malloc((size_t)message.images.dims[0] * sizeof *labels + 1);
    uint8_t *pixels = malloc((size_t)(message.images.dims[0] * 12 * message.images.item_bytes) + 1);
    if (labels && pixels && cvy_message_labels(&message, 1000, labels, &err) == CONVOY_OK)
        cvy_pixels_copy(pixels, message.images.data, message.images.size_bytes, message.images.item_bytes,
                        true);
    free(labels);
    free(pixels);
    return 0;
}
