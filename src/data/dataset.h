/* Reading the images of a data set. */
#pragma once

#include "data/image/transform.h"
#include "data/index/set.h"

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
