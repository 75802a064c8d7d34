/* Whole-file reads, writes that replace a file all at once, and folders. Errors name the path. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

/* Reads a file or pipe of at most `limit_bytes`. The caller frees *data, which has a NUL after its end. */
convoy_status cvy_file_read(const char *path, int64_t limit_bytes, char **data, int64_t *size_bytes,
                            convoy_error *err);

/* Reads exactly `size_bytes` of an open file; an early end is CONVOY_ERROR_INPUT. Safe from several threads.
 */
convoy_status cvy_file_read_at(int descriptor, const char *path, int64_t offset, void *data,
                               int64_t size_bytes, convoy_error *err);

/* A file that appears at its path only when committed, whole and synced. Until then, and after any failure
 * or a kill, what was there before stays. A path that names a pipe or a device is written directly. */
typedef struct {
    FILE *stream; /* may be written and sought directly; commit notices failed writes */
    char *path;
    char *temporary_path;
    enum { ATOMIC_NAMED, ATOMIC_NAMELESS, ATOMIC_DIRECT } kind;
} AtomicFile;

convoy_status cvy_atomic_open(const char *path, AtomicFile *file, convoy_error *err);
convoy_status cvy_atomic_write(AtomicFile *file, const void *data, int64_t size_bytes, convoy_error *err);
/* Releases the file, whether or not it succeeds. */
convoy_status cvy_atomic_commit(AtomicFile *file, convoy_error *err);
/* Drops what was written. Does nothing to a zeroed or committed file, so it suits a clean-up label. */
void cvy_atomic_abandon(AtomicFile *file);

/* Open, write and commit in one call. */
convoy_status cvy_file_write(const char *path, const void *data, int64_t size_bytes, convoy_error *err);

/* Like mkdir -p. */
convoy_status cvy_make_folders(const char *path, convoy_error *err);

/* "folder/name", for the caller to free; NULL when memory runs out. */
char *cvy_path_join(const char *folder, const char *name);
