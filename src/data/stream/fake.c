/* Made-up input from this process's processor, and from a child process through ZeroMQ. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "convoy/sender.h"
#include "data/stream/buffered.h"
#include "data/stream/socket.h"

enum { FAKE_QUEUE_LENGTH = 2 };

typedef struct {
    BufferedSource buffered;
    Random random;
} RandomSource;

static convoy_status next_random(BatchSource *source, convoy_batch *batch, convoy_error *err) {
    (void)err;
    RandomSource *self = (RandomSource *)source;
    cvy_buffered_randomize(&self->buffered, &self->random);
    *batch = cvy_buffered_batch(&self->buffered);
    return CONVOY_OK;
}

static convoy_status open_random(const StreamOptions *options, BatchSource **out, convoy_error *err) {
    RandomSource *self = calloc(1, sizeof *self);
    if (!self)
        return CVY_OUT_OF_MEMORY(err);
    self->buffered.source = (BatchSource){.next = next_random, .destroy = cvy_buffered_destroy};
    self->buffered.options = *options;
    self->random = cvy_random_stream(options->seed, (uint64_t)options->rank, 0);
    convoy_status status = cvy_buffered_allocate(&self->buffered, err);
    if (status == CONVOY_OK)
        *out = &self->buffered.source;
    else
        cvy_buffered_destroy(&self->buffered.source);
    return status;
}

static bool parent_is_gone(void *channel) {
    return poll(&(struct pollfd){.fd = *(int *)channel, .events = POLLIN}, 1, 0) > 0;
}

/* The whole life of the child. It leaves signals to its parent, which may need more batches before it stops,
 * and it never returns into the parent's code. */
static _Noreturn void produce(const char *endpoint, const convoy_batch *batch, int channel) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    convoy_sender_options options;
    convoy_sender_options_init(&options);
    options.endpoint = endpoint;
    options.prefetch = FAKE_QUEUE_LENGTH;
    options.should_stop = parent_is_gone;
    options.user = &channel;
    convoy_sender *sender;
    if (convoy_sender_create(&options, &sender, NULL) == CONVOY_OK)
        while (convoy_sender_send(sender, batch, NULL) == CONVOY_OK) {
        }
    _exit(0);
}

static convoy_status fork_producer(const char *endpoint, BufferedSource *owner, convoy_error *err) {
    convoy_batch batch;
    CVY_TRY(owner->source.next(&owner->source, &batch, err));
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot start the ZeroMQ producer: %s", strerror(errno));
    owner->channel = pair[0];
    owner->producer = fork();
    int code = errno;
    if (owner->producer <= 0)
        close(pair[0]);
    if (owner->producer == 0)
        produce(endpoint, &batch, pair[1]);
    close(pair[1]);
    return owner->producer > 0
               ? CONVOY_OK
               : CVY_FAIL(err, CONVOY_ERROR_IO, "cannot start the ZeroMQ producer: %s", strerror(code));
}

static convoy_status open_zmq_pair(const StreamOptions *given, BatchSource **out, convoy_error *err) {
    CVY_TRY(cvy_socket_available(err));
    /* An abstract socket leaves no file behind. */
    char endpoint[80];
    snprintf(endpoint, sizeof endpoint, "ipc://@convoy-%d-%" PRIx64, (int)getpid(), (uint64_t)cvy_now_ns());
    StreamOptions options = *given;
    options.rows = given->replica_rows;
    BatchSource *sample;
    CVY_TRY(open_random(&options, &sample, err));
    BufferedSource *owner = (BufferedSource *)sample;
    convoy_status status = fork_producer(endpoint, owner, err);

    options = *given;
    options.connect = false;
    options.prefetch =
        given->prefetch > 0 ? given->prefetch : FAKE_QUEUE_LENGTH * (int)(given->rows / given->replica_rows);
    options.logger = (convoy_logger){0};
    if (status == CONVOY_OK)
        status = cvy_stream_open_zmq(endpoint, &options, out, &options.pixel_type, err);
    if (status == CONVOY_OK) {
        BufferedSource *consumer = (BufferedSource *)*out;
        consumer->producer = owner->producer;
        consumer->channel = owner->channel;
        owner->producer = 0;
    }
    cvy_source_destroy(sample);
    return status;
}

convoy_status cvy_stream_open_fake(const char *location, const StreamOptions *options, BatchSource **out,
                                   convoy_error *err) {
    *out = NULL;
    if (strcmp(location, "cpu") == 0)
        return open_random(options, out, err);
    if (strcmp(location, "zmq-consume") == 0)
        return open_zmq_pair(options, out, err);
    if (strcmp(location, "python-queue") == 0 || strcmp(location, "python-dataset") == 0)
        return cvy_stream_open_python(location, options, out, err);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                    "`fake-location=%s` gives no batches to train on; use gpu, cpu, python-queue, "
                    "python-dataset or zmq-consume",
                    location);
}
