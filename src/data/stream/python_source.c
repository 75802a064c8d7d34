/* Made-up input from a python3 child process, which runs fake_producer.py. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "data/stream/buffered.h"

static const char producer_script[] = {
#include "fake_producer.inc"
};

static convoy_status read_exactly(BufferedSource *buffered, void *data, int64_t size_bytes,
                                  convoy_error *err) {
    Patience patience = cvy_stream_patience(&buffered->options);
    int64_t start_ns = cvy_now_ns();
    for (int64_t done = 0; done < size_bytes;) {
        ssize_t got = recv(buffered->channel, (char *)data + done, (size_t)(size_bytes - done), MSG_DONTWAIT);
        if (got > 0)
            done += got;
        else if (got == 0 || (errno != EAGAIN && errno != EINTR))
            return CVY_FAIL(
                err, CONVOY_ERROR_PEER,
                "the python3 producer ended early; check that python3 on PATH runs, and is 3.7 or newer");
        else if (poll(&(struct pollfd){.fd = buffered->channel, .events = POLLIN}, 1, WAIT_SLICE_MS) <= 0)
            CVY_TRY(cvy_keep_waiting(&patience, start_ns, "no batch came from", "the python3 producer", err));
    }
    return CONVOY_OK;
}

static convoy_status next_batch(BatchSource *source, convoy_batch *batch, convoy_error *err) {
    BufferedSource *buffered = (BufferedSource *)source;
    const StreamOptions *options = &buffered->options;
    CVY_TRY(read_exactly(buffered, buffered->images, options->rows * cvy_stream_image_bytes(options), err));
    CVY_TRY(read_exactly(buffered, buffered->labels, options->rows * (int64_t)sizeof(int32_t), err));
    *batch = cvy_buffered_batch(buffered);
    return CONVOY_OK;
}

/* Returns 0 or an errno value. Signals are blocked in the child: its parent may need more batches before it
 * stops, and then ends the child itself. */
static int spawn_python(char *const *arguments, int output, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_init(&attributes);
    sigdelset(&all, SIGCHLD); /* python3 may be a shell script that waits for children */
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int code = posix_spawnp(child, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static convoy_status start(BufferedSource *buffered, const char *location, convoy_error *err) {
    const StreamOptions *options = &buffered->options;
    CVY_TRY(cvy_buffered_allocate(buffered, err));
    char numbers[160];
    snprintf(numbers, sizeof numbers, "%" PRId64 ",%" PRId64 ",%d,%d,%" PRIu64 ",%d", options->rows,
             (int64_t)options->image_size * options->image_size * 3,
             options->pixel_type == CONVOY_PIXELS_FLOAT32, options->classes,
             options->seed + (uint64_t)options->rank, options->prefetch > 0 ? options->prefetch : 2);
    /* -I keeps a queue.py or random.py in the working folder from being imported. */
    char *arguments[] = {"python3", "-I", "-c", (char *)producer_script, (char *)location, numbers, NULL};
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot start python3: %s", strerror(errno));
    pid_t child;
    int code = spawn_python(arguments, pair[1], &child);
    close(pair[1]);
    if (code != 0) {
        close(pair[0]);
        return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                        "`fake-location=%s` cannot run python3: %s; put python3 on PATH", location,
                        strerror(code));
    }
    buffered->producer = child;
    buffered->channel = pair[0];
    return CONVOY_OK;
}

convoy_status cvy_stream_open_python(const char *location, const StreamOptions *options, BatchSource **out,
                                     convoy_error *err) {
    BufferedSource *buffered = calloc(1, sizeof *buffered);
    if (!buffered)
        return CVY_OUT_OF_MEMORY(err);
    buffered->source = (BatchSource){.next = next_batch, .destroy = cvy_buffered_destroy};
    buffered->options = *options;
    convoy_status status = start(buffered, location, err);
    if (status == CONVOY_OK)
        *out = &buffered->source;
    else
        cvy_buffered_destroy(&buffered->source);
    return status;
}
