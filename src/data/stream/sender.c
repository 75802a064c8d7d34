#include "convoy/sender.h"

#include <stdlib.h>

#include "data/stream/message.h"
#include "data/stream/socket.h"

struct convoy_sender {
    Socket *socket;
    convoy_wire_format format;
    bool bgr;
};

void convoy_sender_options_init(convoy_sender_options *options) {
    *options = (convoy_sender_options){.struct_size = sizeof *options, .prefetch = 4};
}

convoy_status convoy_sender_create(const convoy_sender_options *options, convoy_sender **out,
                                   convoy_error *err) {
    *out = NULL;
    if (options->struct_size != sizeof *options || !options->endpoint || options->prefetch < 1)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a sender needs convoy_sender_options_init, an endpoint and a prefetch of 1 or more");
    convoy_sender *sender = malloc(sizeof *sender);
    if (!sender)
        return CVY_OUT_OF_MEMORY(err);
    *sender = (convoy_sender){.format = options->format, .bgr = options->bgr};
    SocketOptions socket = {.endpoint = options->endpoint,
                            .sends = true,
                            .binds = options->bind,
                            .queue_length = options->prefetch,
                            .patience = {options->timeout_seconds, options->should_stop, options->user}};
    convoy_status status = cvy_socket_open(&socket, &sender->socket, err);
    if (status == CONVOY_OK)
        *out = sender;
    else
        free(sender);
    return status;
}

convoy_status convoy_sender_send(convoy_sender *sender, const convoy_batch *batch, convoy_error *err) {
    uint8_t *data;
    int64_t size_bytes;
    CVY_TRY(cvy_message_encode(batch, sender->format, sender->bgr, &data, &size_bytes, err));
    return cvy_socket_send(sender->socket, data, size_bytes, err);
}

convoy_status convoy_sender_flush(convoy_sender *sender, convoy_error *err) {
    return cvy_socket_flush(sender->socket, err);
}

void convoy_sender_destroy(convoy_sender *sender) {
    if (sender)
        cvy_socket_close(sender->socket);
    free(sender);
}
