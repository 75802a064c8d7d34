/* Whether a well-formed message is a batch that the job can train on. */
#include <inttypes.h>
#include <stdio.h>

#include "data/stream/message.h"

typedef struct {
    char text[32 + WIRE_MAX_RANK * 24];
} TensorText;

/* "uint8 [32, 224, 224, 3]" */
static TensorText describe(const WireTensor *tensor) {
    const char *kind = tensor->kind == 'u'   ? "uint"
                       : tensor->kind == 'i' ? "int"
                       : tensor->kind == 'f' ? "float"
                       : tensor->kind == 'b' ? "bool"
                                             : "complex";
    TensorText out;
    size_t used = (size_t)snprintf(out.text, sizeof out.text, "%s%s%d [",
                                   tensor->big_endian ? "big-endian " : "", kind, tensor->item_bytes * 8);
    for (int i = 0; i < tensor->rank; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, i ? ", " : "",
                                 tensor->dims[i]);
    snprintf(out.text + used, sizeof out.text - used, "]");
    return out;
}

convoy_status cvy_message_check(const WireBatch *message, int image_size, convoy_error *err) {
    const WireTensor *images = &message->images, *labels = &message->labels;
    if (!(images->kind == 'u' && images->item_bytes == 1) &&
        !(images->kind == 'f' && images->item_bytes == 4 && !images->big_endian))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "the images are %s; send uint8 or float32",
                        describe(images).text);
    const int64_t *dims = images->dims;
    if (images->rank != 4 || dims[1] != image_size || dims[2] != image_size || dims[3] != 3) {
        bool is_nchw = images->rank == 4 && dims[1] == 3 && dims[3] != 3;
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "the images are %s, but the shape must be [batch, %d, %d, 3]; %s",
                        describe(images).text, image_size, image_size,
                        is_nchw ? "transpose them from NCHW to NHWC" : "change the producer or `image-size`");
    }
    bool is_column = labels->rank == 1 || (labels->rank == 2 && labels->dims[1] == 1);
    if ((labels->kind != 'i' && labels->kind != 'u') || !is_column || labels->dims[0] != dims[0])
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "the labels are %s; send integers of shape [%" PRId64
                        "], one class number for each image",
                        describe(labels).text, dims[0]);
    return CONVOY_OK;
}

convoy_status cvy_message_labels(const WireBatch *message, int classes, int32_t *labels, convoy_error *err) {
    const WireTensor *tensor = &message->labels;
    for (int64_t row = 0; row < tensor->dims[0]; row++) {
        int64_t label = cvy_wire_integer(tensor->data + row * tensor->item_bytes, tensor->item_bytes,
                                         tensor->big_endian, tensor->kind == 'i');
        if (label < 0 || label >= classes)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "the label %" PRId64 " of image %" PRId64
                            " is outside the range 0 to %d; change the producer or `classes`",
                            label, row, classes - 1);
        labels[row] = (int32_t)label;
    }
    return CONVOY_OK;
}
