/* Records of a TensorBoard event file: protocol buffers, each framed by its length and two checksums. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { EVENT_TAG_CAPACITY = 64 };

typedef struct {
    unsigned char bytes[192];
    size_t size_bytes;
} EventRecord;

/* The first record of a file. Times are seconds since 1970. */
EventRecord cvy_tensorboard_version(double time);
/* Makes readers drop what earlier files said about this step and later ones. */
EventRecord cvy_tensorboard_restart(double time, int64_t step);
EventRecord cvy_tensorboard_scalar(double time, int64_t step, const char *tag, float value);
