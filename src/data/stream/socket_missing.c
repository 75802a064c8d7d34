/* Stands in for socket_zmq.c in a build without libzmq. */
#include <stdlib.h>

#include "data/stream/socket.h"

convoy_status cvy_socket_available(convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                    "this build has no ZeroMQ; install libzmq3-dev (make deps) and run make again");
}

convoy_status cvy_socket_open(const SocketOptions *options, Socket **out, convoy_error *err) {
    (void)options;
    *out = NULL;
    return cvy_socket_available(err);
}

void cvy_socket_close(Socket *socket) {
    (void)socket;
}

convoy_status cvy_socket_receive(Socket *socket, const void **data, int64_t *size_bytes, convoy_error *err) {
    (void)socket, (void)data, (void)size_bytes;
    return cvy_socket_available(err);
}

convoy_status cvy_socket_send(Socket *socket, void *data, int64_t size_bytes, convoy_error *err) {
    (void)socket, (void)size_bytes;
    free(data);
    return cvy_socket_available(err);
}

convoy_status cvy_socket_flush(Socket *socket, convoy_error *err) {
    (void)socket;
    return cvy_socket_available(err);
}
