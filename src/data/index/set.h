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
    bool has_val;
    int64_t missing_images; /* that the labels file lists */
    const char *format;
    uint64_t fingerprint;
    convoy_logger logger;
    _Atomic(char *) *failures; /* by sample */
    atomic_llong failure_count;
};

/* Works out splits, classes and labels from the names in `samples`, and drops the entries that are no
 * samples. */
convoy_status cvy_dataset_arrange(convoy_dataset *dataset, const convoy_dataset_options *options,
                                  convoy_error *err);
void cvy_dataset_refresh_fingerprint(convoy_dataset *dataset);
/* A set without samples or classes, on `store` or else on a new one. */
convoy_status cvy_dataset_create(Store *store, const convoy_logger *logger, convoy_dataset **out,
                                 convoy_error *err);
/* To be called once `samples` is final. */
convoy_status cvy_dataset_seal(convoy_dataset *dataset, convoy_error *err);
