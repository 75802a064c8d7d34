/* IDX files, the format of MNIST, plain or gzipped. They are held in memory. */
#pragma once

#include "convoy/data.h"
#include "data/index/listing.h"

typedef struct {
    int rank;
    int64_t sizes[4]; /* 1 beyond the rank */
    int64_t offset;   /* of the first value */
} IdxShape;

/* Checks that the data is an array of unsigned bytes, and that all of it is there. */
convoy_status cvy_idx_parse(const char *name, const uint8_t *data, int64_t size_bytes, IdxShape *shape,
                            convoy_error *err);

/* True if the path is an IDX file, or a folder with MNIST's file names; `images` is then the file to read. */
bool cvy_idx_locate(const char *path, convoy_split split, char images[PATH_MAX], bool *has_val);
/* Without `labels_path`, the labels are found by name. */
convoy_status cvy_idx_open(const char *path, const char *labels_path, Listing *listing, convoy_error *err);
/* Presents an entry's pixels as a file that is ready to decode. */
void cvy_idx_image(const Listing *listing, const Entry *entry, ImageFile *file);
