/* One PUSH or PULL socket: all that convoy needs of libzmq. In a build without it, opening fails. */
#pragma once

#include "data/stream/wait.h"

typedef struct Socket Socket;

typedef struct {
    const char *endpoint;
    bool sends, binds;
    int queue_length;
    Patience patience;
} SocketOptions;

/* CONVOY_ERROR_UNSUPPORTED, with the remedy, in a build without libzmq. */
convoy_status cvy_socket_available(convoy_error *err);
convoy_status cvy_socket_open(const SocketOptions *options, Socket **out, convoy_error *err);
void cvy_socket_close(Socket *socket);

/* The message stays valid until the next call. */
convoy_status cvy_socket_receive(Socket *socket, const void **data, int64_t *size_bytes, convoy_error *err);
/* Takes over `data`, which came from malloc, even when it fails. */
convoy_status cvy_socket_send(Socket *socket, void *data, int64_t size_bytes, convoy_error *err);
convoy_status cvy_socket_flush(Socket *socket, convoy_error *err);
