/* A data set being written, as a tree of folders or as one tar. The work lies in a hidden folder beside a
 * journal, and moves into place when it is whole. */
#pragma once

#include <stdio.h>

#include "data/index/listing.h"

typedef struct {
    const char *path;
    bool is_tar;
    bool has_train, has_val; /* a tree can get the two from separate runs */
    char work[PATH_MAX], draft[PATH_MAX], journal[PATH_MAX];
    int work_descriptor; /* locked while it is open */
    FILE *tar;
    uint64_t signature;
    int64_t done; /* items that are safely on disk */
} Output;

void cvy_output_init(const char *path, bool has_train, bool has_val, Output *output);
/* Whether something finished is in its place, rather than nothing or an unfinished output. */
bool cvy_output_exists(const Output *output);
/* Begins, or resumes if an earlier run had the same `signature`. Close it even after a failure. */
convoy_status cvy_output_open(Output *output, uint64_t signature, convoy_error *err);
/* `name` is relative, as "train/cat/1.jpg"; one that ends in a slash makes a folder. */
convoy_status cvy_output_add(Output *output, const char *name, const Bytes *contents, convoy_error *err);
/* Syncs, and records that `done` items need not be written again. */
convoy_status cvy_output_checkpoint(Output *output, int64_t done, convoy_error *err);
/* Completes `draft`, which can then be read as a data set. */
convoy_status cvy_output_finish(Output *output, convoy_error *err);
convoy_status cvy_output_publish(Output *output, convoy_error *err);
void cvy_output_close(Output *output);
