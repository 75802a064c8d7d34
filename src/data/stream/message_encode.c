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

static uint8_t *put_number(uint8_t *out, int64_t value, int width, bool big_endian) {
    for (int i = 0; i < width; i++)
        *out++ = (uint8_t)(value >> 8 * (big_endian ? width - 1 - i : i));
    return out;
}

static uint8_t *put_zmq_ops_header(uint8_t *out, const WireTensor *tensor) {
    enum { TF_FLOAT = 1, TF_INT32 = 3, TF_UINT8 = 4 };
    out = put_number(out,
                     tensor->kind == 'f'   ? TF_FLOAT
                     : tensor->kind == 'i' ? TF_INT32
                                           : TF_UINT8,
                     4, false);
    out = put_number(out, tensor->rank, 4, false);
    for (int i = 0; i < tensor->rank; i++)
        out = put_number(out, tensor->dims[i], 4, false);
    return put_number(out, tensor->size_bytes, 8, false);
}

/* msgpack numbers its tags so that the 1-, 2- and 4-byte forms follow each other. */
static uint8_t *put_shortest(uint8_t *out, int first_tag, int64_t value) {
    int form = value <= UINT8_MAX ? 0 : value <= UINT16_MAX ? 1 : 2;
    *out++ = (uint8_t)(first_tag + form);
    return put_number(out, value, 1 << form, true);
}

enum { FIXMAP = 0x80, FIXARRAY = 0x90, FIXSTR = 0xa0, TRUE_TAG = 0xc3, BIN8 = 0xc4, UINT8_TAG = 0xcc };

static uint8_t *put_bin(uint8_t *out, const char *text) {
    return mempcpy(put_shortest(out, BIN8, (int64_t)strlen(text)), text, strlen(text));
}

static uint8_t *put_msgpack_header(uint8_t *out, const WireTensor *tensor) {
    *out++ = FIXMAP | 5;
    out = put_bin(out, "nd");
    *out++ = TRUE_TAG;
    out = put_bin(out, "type");
    *out++ = FIXSTR | 3;
    out = mempcpy(out, tensor->kind == 'f' ? "<f4" : tensor->kind == 'i' ? "<i4" : "|u1", 3);
    out = put_bin(put_bin(put_bin(out, "kind"), ""), "shape");
    *out++ = (uint8_t)(FIXARRAY | tensor->rank);
    for (int i = 0; i < tensor->rank; i++)
        out = tensor->dims[i] < 0x80 ? put_number(out, tensor->dims[i], 1, true)
                                     : put_shortest(out, UINT8_TAG, tensor->dims[i]);
    return put_shortest(put_bin(out, "data"), BIN8, tensor->size_bytes);
}

convoy_status cvy_message_encode(const convoy_batch *batch, convoy_wire_format format, bool bgr,
                                 uint8_t **data, int64_t *size_bytes, convoy_error *err) {
    bool is_float = batch->pixel_type == CONVOY_PIXELS_FLOAT32, is_msgpack = format == CONVOY_WIRE_MSGPACK;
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
    uint8_t *(*put_header)(uint8_t *, const WireTensor *) =
        is_msgpack ? put_msgpack_header : put_zmq_ops_header;
    out = is_msgpack ? put_number(out, FIXARRAY | WIRE_TENSORS, 1, true)
                     : put_number(out, WIRE_TENSORS, 4, false);
    out = put_header(out, &images);
    cvy_pixels_copy(out, batch->images, images.size_bytes, images.item_bytes, bgr);
    out = mempcpy(put_header(out + images.size_bytes, &labels), batch->labels, (size_t)labels.size_bytes);
    *size_bytes = out - *data;
    return CONVOY_OK;
}
