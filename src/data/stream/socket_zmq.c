#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <zmq.h>

#include "data/stream/message.h"
#include "data/stream/socket.h"

struct Socket {
    void *context, *handle;
    char *endpoint;
    const char *bound_file; /* within `endpoint`, or NULL */
    Patience patience;
    zmq_msg_t received;
    atomic_int unsent;
};

convoy_status cvy_socket_available(convoy_error *err) {
    (void)err;
    return CONVOY_OK;
}

static bool has_listener(const char *file) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, file, sizeof address.sun_path - 1);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    bool answered = connect(probe, (struct sockaddr *)&address, sizeof address) == 0;
    close(probe);
    return answered;
}

/* libzmq deletes whatever lies at an ipc path before it binds there, be it a user's file or a live socket. */
static convoy_status check_file_is_free(const char *file, convoy_error *err) {
    struct stat facts;
    if (lstat(file, &facts) != 0)
        return CONVOY_OK;
    if (!S_ISSOCK(facts.st_mode))
        return CVY_FAIL(err, CONVOY_ERROR_IO,
                        "cannot bind ipc://%s: a file of that name exists; choose another name", file);
    if (has_listener(file))
        return CVY_FAIL(err, CONVOY_ERROR_IO,
                        "cannot bind ipc://%s: another process has bound it; let one side connect, or choose "
                        "another name",
                        file);
    return CONVOY_OK;
}

static convoy_status attach(Socket *socket, bool binds, convoy_error *err) {
    const char *endpoint = socket->endpoint;
    const char *file =
        binds && strncmp(endpoint, "ipc://", 6) == 0 && endpoint[6] != '@' ? endpoint + 6 : NULL;
    if (file)
        CVY_TRY(check_file_is_free(file, err));
    if ((binds ? zmq_bind : zmq_connect)(socket->handle, endpoint) == 0) {
        socket->bound_file = file;
        return CONVOY_OK;
    }
    int code = errno;
    return CVY_FAIL(err, code == EINVAL || code == EPROTONOSUPPORT ? CONVOY_ERROR_USAGE : CONVOY_ERROR_IO,
                    "cannot %s %s: %s; %s", binds ? "bind" : "connect to", endpoint, zmq_strerror(code),
                    code == EADDRINUSE ? "let one side connect, or choose another endpoint"
                                       : "an endpoint looks like ipc://NAME or tcp://127.0.0.1:5555");
}

static convoy_status failed(const Socket *socket, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_IO, "ZeroMQ failed on %s: %s", socket->endpoint, zmq_strerror(errno));
}

static bool set_option(Socket *socket, int option, int value) {
    return zmq_setsockopt(socket->handle, option, &value, sizeof value) == 0;
}

static bool configure(Socket *socket, const SocketOptions *options) {
    /* libzmq allocates what a frame's header announces, and drops a peer that announces more than this. */
    int64_t largest_bytes = 2 * (int64_t)WIRE_MAX_IMAGE_BYTES;
    return set_option(socket, ZMQ_LINGER, 0) &&
           set_option(socket, options->sends ? ZMQ_SNDHWM : ZMQ_RCVHWM, options->queue_length) &&
           set_option(socket, options->sends ? ZMQ_SNDTIMEO : ZMQ_RCVTIMEO, WAIT_SLICE_MS) &&
           set_option(socket, ZMQ_IPV6, strchr(options->endpoint, '[') != NULL) &&
           zmq_setsockopt(socket->handle, ZMQ_MAXMSGSIZE, &largest_bytes, sizeof largest_bytes) == 0;
}

convoy_status cvy_socket_open(const SocketOptions *options, Socket **out, convoy_error *err) {
    *out = NULL;
    Socket *socket = calloc(1, sizeof *socket);
    if (!socket || !(socket->endpoint = strdup(options->endpoint))) {
        free(socket);
        return CVY_OUT_OF_MEMORY(err);
    }
    socket->patience = options->patience;
    zmq_msg_init(&socket->received);
    socket->context = zmq_ctx_new();
    socket->handle =
        socket->context ? zmq_socket(socket->context, options->sends ? ZMQ_PUSH : ZMQ_PULL) : NULL;
    convoy_status status = socket->handle && configure(socket, options) ? attach(socket, options->binds, err)
                                                                        : failed(socket, err);
    if (status == CONVOY_OK)
        *out = socket;
    else
        cvy_socket_close(socket);
    return status;
}

void cvy_socket_close(Socket *socket) {
    if (!socket)
        return;
    zmq_msg_close(&socket->received);
    if (socket->handle)
        zmq_close(socket->handle);
    while (socket->context && zmq_ctx_term(socket->context) != 0 && errno == EINTR) {
    }
    if (socket->bound_file)
        unlink(socket->bound_file);
    free(socket->endpoint);
    free(socket);
}

static convoy_status try_again(Socket *socket, int64_t start_ns, const char *silence, convoy_error *err) {
    if (errno != EAGAIN && errno != EINTR)
        return failed(socket, err);
    return cvy_keep_waiting(&socket->patience, start_ns, silence, socket->endpoint, err);
}

convoy_status cvy_socket_receive(Socket *socket, const void **data, int64_t *size_bytes, convoy_error *err) {
    int64_t start_ns = cvy_now_ns();
    while (zmq_msg_recv(&socket->received, socket->handle, 0) < 0)
        CVY_TRY(try_again(socket, start_ns, "no batch came from the producer at", err));
    if (zmq_msg_more(&socket->received))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "a message from %s has several frames; send each batch as one frame",
                        socket->endpoint);
    *data = zmq_msg_data(&socket->received);
    *size_bytes = (int64_t)zmq_msg_size(&socket->received);
    return CONVOY_OK;
}

/* libzmq calls this, on its own thread, when it has written the message out or dropped it. */
static void release_sent(void *data, void *socket) {
    free(data);
    atomic_fetch_sub(&((Socket *)socket)->unsent, 1);
}

convoy_status cvy_socket_send(Socket *socket, void *data, int64_t size_bytes, convoy_error *err) {
    zmq_msg_t message;
    if (zmq_msg_init_data(&message, data, (size_t)size_bytes, release_sent, socket) != 0) {
        free(data);
        return CVY_OUT_OF_MEMORY(err);
    }
    atomic_fetch_add(&socket->unsent, 1);
    int64_t start_ns = cvy_now_ns();
    convoy_status status = CONVOY_OK;
    while (status == CONVOY_OK && zmq_msg_send(&message, socket->handle, 0) < 0)
        status = try_again(socket, start_ns, "no batch was taken by a consumer at", err);
    zmq_msg_close(&message);
    return status;
}

convoy_status cvy_socket_flush(Socket *socket, convoy_error *err) {
    int64_t start_ns = cvy_now_ns();
    while (atomic_load(&socket->unsent) > 0) {
        CVY_TRY(cvy_keep_waiting(&socket->patience, start_ns, "no batch was taken by a consumer at",
                                 socket->endpoint, err));
        usleep(WAIT_SLICE_MS * 100);
    }
    /* The last few kilobytes may still sit in libzmq's own write buffer. */
    return set_option(socket, ZMQ_LINGER, 1000) ? CONVOY_OK : failed(socket, err);
}
