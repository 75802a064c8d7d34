/* Batches from a PULL socket. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/stream/buffered.h"
#include "data/stream/message.h"
#include "data/stream/socket.h"

typedef struct {
    BufferedSource buffered;
    Socket *socket;
    char endpoint[512];
    WireBatch message;
    int64_t message_count;
    bool message_is_unused;
} ZmqSource;

static convoy_pixel_type pixel_type_of(const WireBatch *message) {
    return message->images.kind == 'f' ? CONVOY_PIXELS_FLOAT32 : CONVOY_PIXELS_UINT8;
}

static convoy_status in_context(const ZmqSource *zmq, convoy_status status, const convoy_error *cause,
                                convoy_error *err) {
    if (status == CONVOY_OK)
        return CONVOY_OK;
    return CVY_FAIL(err, status, "message %" PRId64 " from %s: %s", zmq->message_count, zmq->endpoint,
                    cause->message);
}

static convoy_status accept_message(ZmqSource *zmq, const void *data, int64_t size_bytes, int64_t rows_filled,
                                    convoy_error *err) {
    const StreamOptions *options = &zmq->buffered.options;
    CVY_TRY(cvy_message_parse(data, size_bytes, &zmq->message, err));
    CVY_TRY(cvy_message_check(&zmq->message, options->image_size, err));
    int64_t rows = zmq->message.images.dims[0];
    if ((rows != options->replica_rows && rows != options->rows) || rows_filled + rows > options->rows)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "its shape holds %" PRId64 " images, but the batch is %" PRId64
                        "; change the producer or `batch`",
                        rows, options->replica_rows);
    if (zmq->message_count > 1 && pixel_type_of(&zmq->message) != options->pixel_type)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "the images changed between uint8 and float32; keep to one type");
    return CONVOY_OK;
}

static convoy_status receive(ZmqSource *zmq, int64_t rows_filled, convoy_error *err) {
    const void *data;
    int64_t size_bytes;
    CVY_TRY(cvy_socket_receive(zmq->socket, &data, &size_bytes, err));
    zmq->message_count++;
    convoy_error cause;
    return in_context(zmq, accept_message(zmq, data, size_bytes, rows_filled, &cause), &cause, err);
}

static convoy_status next_batch(BatchSource *source, convoy_batch *batch, convoy_error *err) {
    ZmqSource *zmq = (ZmqSource *)source;
    BufferedSource *buffered = &zmq->buffered;
    const StreamOptions *options = &buffered->options;
    const WireTensor *images = &zmq->message.images;
    *batch = cvy_buffered_batch(buffered);
    for (int64_t row = 0; row < options->rows; row += images->dims[0]) {
        if (!zmq->message_is_unused)
            CVY_TRY(receive(zmq, row, err));
        zmq->message_is_unused = false;
        convoy_error cause;
        CVY_TRY(in_context(
            zmq, cvy_message_labels(&zmq->message, options->classes, buffered->labels + row, &cause), &cause,
            err));
        if (images->dims[0] == options->rows && !options->bgr &&
            (uintptr_t)images->data % (size_t)images->item_bytes == 0)
            batch->images = images->data;
        else
            cvy_pixels_copy(buffered->images + row * cvy_stream_image_bytes(options), images->data,
                            images->size_bytes, images->item_bytes, options->bgr);
    }
    return CONVOY_OK;
}

static void destroy(BatchSource *source) {
    cvy_socket_close(((ZmqSource *)source)->socket);
    cvy_buffered_destroy(source);
}

/* libzmq loses what it has not yet read when a producer exits, so the queue is as long as memory comfortably
 * allows. */
static int default_queue_length(int64_t message_bytes) {
    return (int)cvy_max(2, cvy_min(1000, ((int64_t)128 << 20) / message_bytes));
}

static convoy_status start(ZmqSource *zmq, const char *endpoint, convoy_error *err) {
    StreamOptions *options = &zmq->buffered.options;
    const char *mark = strstr(endpoint, "{rank}");
    int length = mark ? snprintf(zmq->endpoint, sizeof zmq->endpoint, "%.*s%d%s", (int)(mark - endpoint),
                                 endpoint, options->rank, mark + strlen("{rank}"))
                      : snprintf(zmq->endpoint, sizeof zmq->endpoint, "%s", endpoint);
    if (length >= (int)sizeof zmq->endpoint)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "the ZeroMQ endpoint has more than 511 characters; shorten it");
    int64_t message_bytes = options->replica_rows * cvy_stream_image_bytes(options);
    if (message_bytes > WIRE_MAX_IMAGE_BYTES)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a ZeroMQ message holds up to 1 GiB of images; lower `batch`");
    SocketOptions socket = {.endpoint = zmq->endpoint,
                            .binds = !options->connect,
                            .queue_length = options->prefetch > 0 ? options->prefetch
                                                                  : default_queue_length(message_bytes),
                            .patience = cvy_stream_patience(options)};
    CVY_TRY(cvy_socket_open(&socket, &zmq->socket, err));
    cvy_log(&options->logger, CONVOY_LOG_INFO, "waiting for batches on %s (%s)", zmq->endpoint,
            options->connect ? "connecting" : "bound");
    CVY_TRY(receive(zmq, 0, err));
    zmq->message_is_unused = true;
    options->pixel_type = pixel_type_of(&zmq->message);
    return cvy_buffered_allocate(&zmq->buffered, err);
}

convoy_status cvy_stream_open_zmq(const char *endpoint, const StreamOptions *options, BatchSource **out,
                                  convoy_pixel_type *pixel_type, convoy_error *err) {
    *out = NULL;
    ZmqSource *zmq = calloc(1, sizeof *zmq);
    if (!zmq)
        return CVY_OUT_OF_MEMORY(err);
    zmq->buffered = (BufferedSource){.source = {.next = next_batch, .destroy = destroy}, .options = *options};
    convoy_status status = start(zmq, endpoint, err);
    if (status != CONVOY_OK) {
        destroy(&zmq->buffered.source);
        return status;
    }
    *pixel_type = zmq->buffered.options.pixel_type;
    *out = &zmq->buffered.source;
    return CONVOY_OK;
}
