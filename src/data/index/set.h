/* The inside of a data set. */
#pragma once

#include <stdatomic.h>

#include "convoy/data.h"
#include "data/index/class_names.h"
#include "data/index/listing.h"

/* Where the images lie. A set shares it with the part that was held out of it. */
typedef struct {
    Listing listing;  /* its entries have moved to the data sets */
    int *descriptors; /* by stamp; -1 for an archive that is opened for each read */
    atomic_int users;
} Store;

struct convoy_dataset {
    Store *store;
    Entries samples;
    ClassNames classes;
    bool numbered;     /* the labels came as numbers */
    ClassNames splits; /* of the path; empty where it has none */
    int split;         /* the one that this set is */
    bool has_val;
    /* The part of a sample's path that is its own wherever the set lies: its last so many parts, or if that
     * is 0, all but its first so many. */
    int key_parts, key_skipped_parts;
    int64_t rows_without_image, images_without_row;
    char image_without_row[200]; /* the first */
    char *unread_file;           /* in a class folder that has files and no image */
    const char *format;
    uint64_t fingerprint;
    convoy_logger logger;
    _Atomic(char *) *failures; /* by sample */
    atomic_llong failure_count;
    _Atomic(uint64_t) *digests; /* by sample, if they are kept */
};

/* A set while it is being opened. */
typedef struct {
    convoy_dataset *set;
    convoy_dataset_options options;
    convoy_dataset_choices choices;
    Entries side_files;
    char folder[256]; /* below the path, in which the images were found */
} Reading;

void cvy_dataset_refresh_fingerprint(convoy_dataset *dataset);
/* A set without samples or classes, on `store` or else on a new one. */
convoy_status cvy_dataset_create(Store *store, const convoy_logger *logger, convoy_dataset **out,
                                 convoy_error *err);
/* To be called once `samples` is final. */
convoy_status cvy_dataset_seal(convoy_dataset *dataset, convoy_error *err);
