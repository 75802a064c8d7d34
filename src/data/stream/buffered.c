#include "data/stream/buffered.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

convoy_status cvy_buffered_allocate(BufferedSource *buffered, convoy_error *err) {
    const StreamOptions *options = &buffered->options;
    buffered->images = calloc((size_t)options->rows, (size_t)cvy_stream_image_bytes(options));
    buffered->labels = calloc((size_t)options->rows, sizeof *buffered->labels);
    return buffered->images && buffered->labels
               ? CONVOY_OK
               : CVY_FAIL(err, CONVOY_ERROR_MEMORY, "out of memory for one batch of input; lower `batch`");
}

convoy_batch cvy_buffered_batch(const BufferedSource *buffered) {
    const StreamOptions *options = &buffered->options;
    return (convoy_batch){.pixel_type = options->pixel_type,
                          .images = buffered->images,
                          .labels = buffered->labels,
                          .rows = options->rows,
                          .valid = options->rows,
                          .height = options->image_size,
                          .width = options->image_size};
}

void cvy_buffered_randomize(BufferedSource *buffered, Random *random) {
    const StreamOptions *options = &buffered->options;
    int64_t size_bytes = options->rows * cvy_stream_image_bytes(options), at = 0;
    if (options->pixel_type == CONVOY_PIXELS_FLOAT32) {
        for (; at < size_bytes; at += 4)
            memcpy(buffered->images + at, &(float){(float)cvy_random_uniform(random) * 2 - 1}, 4);
    }
    for (; at + 8 <= size_bytes; at += 8)
        memcpy(buffered->images + at, &(uint64_t){cvy_random_next(random)}, 8);
    for (; at < size_bytes; at++)
        buffered->images[at] = (uint8_t)cvy_random_next(random);
    for (int64_t row = 0; row < options->rows; row++)
        buffered->labels[row] = (int32_t)cvy_random_below(random, options->classes);
}

void cvy_buffered_destroy(BatchSource *source) {
    BufferedSource *buffered = (BufferedSource *)source;
    if (buffered->producer > 0) {
        kill(buffered->producer, SIGKILL);
        while (waitpid(buffered->producer, NULL, 0) < 0 && errno == EINTR) {
        }
        close(buffered->channel);
    }
    free(buffered->images);
    free(buffered->labels);
    free(buffered);
}
