#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/stream/message.h"

static inline void swap_red_and_blue(uint8_t *restrict to, const uint8_t *restrict from, int64_t size_bytes,
                                     size_t item_bytes) {
    for (int64_t at = 0; at < size_bytes; at += 3 * (int64_t)item_bytes)
        for (size_t channel = 0; channel < 3; channel++)
            memcpy(to + at + channel * item_bytes, from + at + (2 - channel) * item_bytes, item_bytes);
}

void cvy_pixels_copy(uint8_t *to, const uint8_t *from, int64_t size_bytes, int item_bytes, bool swap) {
    if (!swap)
        memcpy(to, from, (size_t)size_bytes);
    else if (item_bytes == 1) /* constant sizes turn the copies into single moves */
        swap_red_and_blue(to, from, size_bytes, 1);
    else
        swap_red_and_blue(to, from, size_bytes, 4);
}

/* zmq_ops is in the byte order of the machine, which is little-endian on all of ours. */
static uint8_t *put_zmq_ops_header(uint8_t *out, const WireTensor *tensor) {
    enum { TF_FLOAT = 1, TF_INT32 = 3, TF_UINT8 = 4 };
    int32_t type = tensor->kind == 'f' ? TF_FLOAT : tensor->kind == 'i' ? TF_INT32 : TF_UINT8;
    out = mempcpy(out, (int32_t[]){type, tensor->rank}, 8);
    for (int i = 0; i < tensor->rank; i++)
        out = mempcpy(out, &(int32_t){(int32_t)tensor->dims[i]}, 4);
    return mempcpy(out, &tensor->size_bytes, 8);
}

#ifdef CVY_HAVE_MSGPACK

#include <msgpack.h>

static int append(void *out, const char *bytes, size_t size_bytes) {
    *(uint8_t **)out = mempcpy(*(uint8_t **)out, bytes, size_bytes);
    return 0;
}

static uint8_t *put_msgpack_header(uint8_t *out, const WireTensor *tensor) {
    msgpack_packer packer = {&out, append};
    msgpack_pack_map(&packer, 5);
    msgpack_pack_bin_with_body(&packer, "nd", 2);
    msgpack_pack_true(&packer);
    msgpack_pack_bin_with_body(&packer, "type", 4);
    msgpack_pack_str_with_body(&packer, tensor->kind == 'f' ? "<f4" : tensor->kind == 'i' ? "<i4" : "|u1", 3);
    msgpack_pack_bin_with_body(&packer, "kind", 4);
    msgpack_pack_bin(&packer, 0);
    msgpack_pack_bin_with_body(&packer, "shape", 5);
    msgpack_pack_array(&packer, (size_t)tensor->rank);
    for (int i = 0; i < tensor->rank; i++)
        msgpack_pack_int64(&packer, tensor->dims[i]);
    msgpack_pack_bin_with_body(&packer, "data", 4);
    msgpack_pack_bin(&packer, (size_t)tensor->size_bytes);
    return out;
}

#else
#define put_msgpack_header NULL
#endif

convoy_status cvy_message_encode(const convoy_batch *batch, convoy_wire_format format, bool bgr,
                                 uint8_t **data, int64_t *size_bytes, convoy_error *err) {
    bool is_float = batch->pixel_type == CONVOY_PIXELS_FLOAT32, is_msgpack = format == CONVOY_WIRE_MSGPACK;
    uint8_t *(*put_header)(uint8_t *, const WireTensor *) =
        is_msgpack ? put_msgpack_header : put_zmq_ops_header;
    if (!put_header)
        return CVY_LACKS_LIBRARY(err, "MessagePack", "msgpack-c");
    WireTensor images = {.kind = is_float ? 'f' : 'u',
                         .item_bytes = is_float ? 4 : 1,
                         .rank = 4,
                         .dims = {batch->rows, batch->height, batch->width, 3}};
    images.size_bytes = images.item_bytes;
    for (int i = 0; i < images.rank; i++)
        if (images.dims[i] < 1 ||
            !cvy_checked_multiply(images.size_bytes, images.dims[i], &images.size_bytes) ||
            images.size_bytes > WIRE_MAX_IMAGE_BYTES)
            return CVY_FAIL(
                err, CONVOY_ERROR_USAGE,
                "a message holds from one pixel up to %s of images; change the batch or the image size",
                cvy_bytes_text(WIRE_MAX_IMAGE_BYTES).text);
    WireTensor labels = {.kind = 'i', .rank = 1, .dims = {batch->rows}, .size_bytes = batch->rows * 4};
    uint8_t *out = *data = malloc((size_t)(images.size_bytes + labels.size_bytes) + 2 * WIRE_HEADER_BYTES);
    if (!out)
        return CVY_OUT_OF_MEMORY(err);
    out = is_msgpack ? mempcpy(out, "\x92", 1) /* an array of two */
                     : mempcpy(out, &(int32_t){WIRE_TENSORS}, 4);
    out = put_header(out, &images);
    cvy_pixels_copy(out, batch->images, images.size_bytes, images.item_bytes, bgr);
    out = mempcpy(put_header(out + images.size_bytes, &labels), batch->labels, (size_t)labels.size_bytes);
    *size_bytes = out - *data;
    return CONVOY_OK;
}
