/* The inside of a data set. */
#pragma once

#include <stdatomic.h>

#include "convoy/data.h"
#include "data/image/transform.h"
#include "data/listing.h"

/* Where the images lie. A set shares it with the part that was held out of it. */
typedef struct {
    Listing listing;  /* its entries have moved to the data sets */
    int *descriptors; /* by stamp; -1 for an archive that is opened for each read */
    atomic_int users;
} Store;

typedef CVY_ARRAY(char *) ClassNames;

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
/* A set without samples or classes on the same store. */
convoy_status cvy_dataset_create_sibling(const convoy_dataset *dataset, convoy_dataset **out,
                                         convoy_error *err);
/* To be called once `samples` is final. */
convoy_status cvy_dataset_seal(convoy_dataset *dataset, convoy_error *err);

convoy_status cvy_class_names_add(ClassNames *names, const char *name, size_t length, convoy_error *err);
/* Sorts bytewise and drops repeats. */
void cvy_class_names_sort(ClassNames *names);
/* In sorted names; -1 if it is not there. */
int cvy_class_names_find(const ClassNames *names, const char *name, size_t length);
void cvy_class_names_release(ClassNames *names);

/* These may be called from several threads. Their messages do not name the sample. */
convoy_status cvy_dataset_read(const convoy_dataset *dataset, int64_t sample, Bytes *contents,
                               convoy_error *err);
convoy_status cvy_dataset_load(const convoy_dataset *dataset, int64_t sample,
                               const convoy_transform *transform, Random *random, ImageWorkspace *workspace,
                               uint8_t *pixels, convoy_error *err);
/* Counts a bad image and names it, the first time. */
void cvy_dataset_note_failure(convoy_dataset *dataset, int64_t sample, const char *reason);

/* Whether a failure is the image's own, rather than the build's or the machine's. */
static inline bool cvy_is_bad_image(convoy_status status) {
    return status == CONVOY_ERROR_INPUT;
}
