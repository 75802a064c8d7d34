/* An input as a file, for the readers that take a path. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/target.h"

typedef struct {
    int descriptor; /* for the caller to close */
    char path[32];
} MemoryFile;

static inline MemoryFile memory_file(const uint8_t *data, size_t size) {
    MemoryFile file = {memfd_create("input", 0)};
    if (file.descriptor < 0 || write(file.descriptor, data, size) != (ssize_t)size)
        abort();
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}
