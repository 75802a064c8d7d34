/* What the stream sources share: room for one batch, and perhaps a child process that produces. */
#pragma once

#include <sys/types.h>

#include "base/random.h"
#include "data/stream/stream.h"
#include "data/stream/wait.h"

typedef struct {
    BatchSource source;
    StreamOptions options;
    uint8_t *images;
    int32_t *labels;
    pid_t producer; /* 0 for none */
    int channel;    /* our end of a socket pair with the producer, which ends when this closes */
} BufferedSource;

static inline int64_t cvy_stream_image_bytes(const StreamOptions *options) {
    return (int64_t)options->image_size * options->image_size *
           (options->pixel_type == CONVOY_PIXELS_FLOAT32 ? 12 : 3);
}

static inline Patience cvy_stream_patience(const StreamOptions *options) {
    return (Patience){options->timeout_seconds, options->should_stop, options->user};
}

/* Makes room for a batch of the pixel type in buffered->options. */
convoy_status cvy_buffered_allocate(BufferedSource *buffered, convoy_error *err);
convoy_batch cvy_buffered_batch(const BufferedSource *buffered);
/* Uniform pixels and labels. */
void cvy_buffered_randomize(BufferedSource *buffered, Random *random);
/* Ends the producer, and frees the buffers and the source itself. */
void cvy_buffered_destroy(BatchSource *source);

convoy_status cvy_stream_open_python(const char *location, const StreamOptions *options, BatchSource **out,
                                     convoy_error *err);
