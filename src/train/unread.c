#include "train/unread.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "comm/ranks.h"
#include "data/dataset.h"

enum { MOST_NAMED = 5 };

typedef struct {
    int64_t images, unread;
    bool is_readable;
} ClassLoss;

/* Ranks meet the same bad image in different epochs, so they are counted as a set. */
static convoy_status count_by_class(World *world, const convoy_dataset *data, ClassLoss *classes,
                                    convoy_error *err) {
    int64_t images = convoy_dataset_describe(data).count, marks[4096];
    for (int64_t first = 0; first < images; first += CVY_COUNT_OF(marks)) {
        int64_t count = cvy_min(CVY_COUNT_OF(marks), images - first);
        for (int64_t i = 0; i < count; i++)
            marks[i] = convoy_dataset_failure(data, first + i) != NULL;
        if (world)
            CVY_TRY(cvy_ranks_sum(world, marks, count, err));
        for (int64_t i = 0; i < count; i++) {
            classes[convoy_dataset_label(data, first + i)].images++;
            classes[convoy_dataset_label(data, first + i)].unread += marks[i] > 0;
        }
    }
    return CONVOY_OK;
}

convoy_status cvy_unread_count(const convoy_trainer *trainer, const convoy_dataset *data, int64_t *count,
                               convoy_error *err) {
    *count = data ? convoy_dataset_failure_count(data) : 0;
    CVY_TRY(cvy_ranks_sum(trainer->world, count, 1, err));
    if (*count == 0)
        return CONVOY_OK;
    convoy_dataset_info info = convoy_dataset_describe(data);
    ClassLoss *classes = calloc((size_t)info.class_count, sizeof *classes);
    if (!classes)
        return cvy_ranks_fail_alone(trainer->world, CVY_OUT_OF_MEMORY(err), err);
    convoy_status status = count_by_class(trainer->world, data, classes, err);
    const char *kind = data == trainer->inputs.training ? "training images" : "images to score";
    int hurt = 0;
    *count = 0;
    for (int label = 0; status == CONVOY_OK && label < info.class_count; label++) {
        const ClassLoss *loss = &classes[label];
        *count += loss->unread;
        if (100 * loss->unread > loss->images && hurt++ < MOST_NAMED)
            cvy_log(&trainer->job.notes, CONVOY_LOG_WARNING,
                    "class '%s' lost %" PRId64 " of its %" PRId64
                    " %s, which could not be read; `convoy data check` lists them",
                    info.class_names[label], loss->unread, loss->images, kind);
    }
    if (hurt > MOST_NAMED)
        cvy_log(&trainer->job.notes, CONVOY_LOG_WARNING, "in all, %d classes lost more than 1%% of their %s",
                hurt, kind);
    free(classes);
    return status;
}

/* One image that still decodes clears a class, and the first that is tried mostly does. */
static convoy_status find_lost_class(const convoy_dataset *data, ClassLoss *classes, convoy_error *err) {
    convoy_dataset_info info = convoy_dataset_describe(data);
    CVY_TRY(count_by_class(NULL, data, classes, err));
    const convoy_transform tiny = {.image_size = 1, .crop_fraction = 1};
    ImageWorkspace workspace = {0};
    for (int64_t i = 0; i < info.count; i++) {
        ClassLoss *loss = &classes[convoy_dataset_label(data, i)];
        if (loss->unread && !loss->is_readable && !convoy_dataset_failure(data, i))
            loss->is_readable =
                !cvy_is_bad_image(cvy_dataset_load(data, i, &tiny, NULL, &workspace, (uint8_t[3]){0}, NULL));
    }
    cvy_workspace_release(&workspace);
    for (int label = 0; label < info.class_count; label++)
        if (classes[label].unread && !classes[label].is_readable)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "none of the %" PRId64 " training images of class '%s' can be read; restore or "
                            "convert them, as `convoy data check` says",
                            classes[label].images, info.class_names[label]);
    return CONVOY_OK;
}

convoy_status cvy_unread_check_classes(const convoy_trainer *trainer, int64_t *known_failures,
                                       convoy_error *err) {
    const convoy_dataset *data = trainer->inputs.training;
    convoy_status status = CONVOY_OK;
    if (data && convoy_dataset_failure_count(data) > *known_failures) {
        *known_failures = convoy_dataset_failure_count(data);
        ClassLoss *classes = calloc((size_t)convoy_dataset_describe(data).class_count, sizeof *classes);
        status = classes ? find_lost_class(data, classes, err) : CVY_OUT_OF_MEMORY(err);
        free(classes);
    }
    return cvy_ranks_share_status(trainer->world, status, err);
}
