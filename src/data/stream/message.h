/* A batch on the wire: two arrays, images and labels, in the zmq_ops or the msgpack-numpy format. */
#pragma once

#include "convoy/sender.h"
#include "io/bytes.h"

enum { WIRE_MAX_RANK = 8, WIRE_TENSORS = 2, WIRE_HEADER_BYTES = 128, WIRE_MAX_IMAGE_BYTES = 1 << 30 };

typedef struct {
    char kind; /* NumPy's letter: u, i, f, b or c */
    int item_bytes;
    bool big_endian;
    int rank;
    int64_t dims[WIRE_MAX_RANK];
    const uint8_t *data; /* inside the message, and not aligned */
    int64_t size_bytes;
} WireTensor;

typedef struct {
    WireTensor images, labels;
} WireBatch;

/* Tells the format by the first byte. After success each tensor's data lies in the message and matches its
 * shape. */
convoy_status cvy_message_parse(const void *data, int64_t size_bytes, WireBatch *message, convoy_error *err);

/* Checks for uint8 or float32 NHWC images of that size, and one whole-number label for each. */
convoy_status cvy_message_check(const WireBatch *message, int image_size, convoy_error *err);
/* Copies out the labels of a checked message. One outside 0 to classes - 1 is an error. */
convoy_status cvy_message_labels(const WireBatch *message, int classes, int32_t *labels, convoy_error *err);

/* The caller frees *data. With `bgr`, red and blue change places. */
convoy_status cvy_message_encode(const convoy_batch *batch, convoy_wire_format format, bool bgr,
                                 uint8_t **data, int64_t *size_bytes, convoy_error *err);

/* Copies three-channel pixels whose values take 1 or 4 bytes, swapping red and blue if asked. */
void cvy_pixels_copy(uint8_t *to, const uint8_t *from, int64_t size_bytes, int item_bytes, bool swap);

static inline int64_t cvy_wire_integer(const uint8_t *bytes, int width, bool big_endian, bool is_signed) {
    uint64_t bits = is_signed && bytes[big_endian ? 0 : width - 1] >= 0x80 ? UINT64_MAX : 0;
    for (int i = 0; i < width; i++)
        bits = bits << 8 | bytes[big_endian ? i : width - 1 - i];
    return (int64_t)bits;
}
