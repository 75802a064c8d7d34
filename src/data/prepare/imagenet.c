/* From the ILSVRC archives to train/WNID/ and val/WNID/. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "data/prepare/export.h"

enum {
    ILSVRC_CLASSES = 1000,
    ILSVRC_TRAIN_IMAGES = 1281167,
    ILSVRC_VAL_IMAGES = 50000,
    DEFAULT_QUALITY = 90
};

typedef struct {
    ExportJob job;
    convoy_dataset *sets[2]; /* by convoy_split; either may be NULL */
    int shrink, quality;
    const convoy_logger *logger;
} Preparation;

static int label(const ExportJob *job, convoy_split split, int64_t index) {
    return convoy_dataset_label(((const Preparation *)job)->sets[split], index);
}

static convoy_status shrink(const Preparation *preparation, ImageWorkspace *workspace, Bytes *contents,
                            convoy_error *err) {
    ImageFile file;
    Picture small;
    CVY_TRY(cvy_image_open(contents->items, contents->count, &file, err));
    if (file.width <= preparation->shrink || file.height <= preparation->shrink)
        return CONVOY_OK;
    CVY_TRY(cvy_transform_shrink(&file, preparation->shrink, workspace, &workspace->upright, &small, err));
    CVY_TRY(cvy_image_encode("JPEG", &small, preparation->quality, &workspace->file, err));
    Bytes original = *contents;
    *contents = workspace->file;
    workspace->file = original;
    return CONVOY_OK;
}

static convoy_status produce(const ExportJob *job, convoy_split split, int64_t index,
                             ImageWorkspace *workspace, ExportItem *item, convoy_error *err) {
    const Preparation *preparation = (const Preparation *)job;
    const convoy_dataset *set = preparation->sets[split];
    snprintf(item->file_name, sizeof item->file_name, "%s",
             basename(cvy_entry_name(&set->store->listing, &set->samples.items[index])));
    char name[PATH_MAX];
    convoy_status status = cvy_dataset_read(set, index, &item->contents, err);
    if (status == CONVOY_OK && preparation->shrink) {
        status = shrink(preparation, workspace, &item->contents, err);
        if (cvy_is_bad_image(status)) {
            cvy_log(preparation->logger, CONVOY_LOG_WARNING, "%s is copied as it is: %s",
                    convoy_dataset_name(set, index, name, sizeof name), err->message);
            return CONVOY_OK;
        }
    }
    if (status != CONVOY_OK)
        return CVY_FAIL(err, status, "%s: %s", convoy_dataset_name(set, index, name, sizeof name),
                        err->message);
    return CONVOY_OK;
}

static const char *find_labels(const char *folder, char path[PATH_MAX]) {
    static const char *const names[] = {"ILSVRC2012_devkit_t12.tar.gz", "ILSVRC2012_devkit_t12",
                                        "LOC_val_solution.csv", NULL};
    for (const char *const *name = names; *name; name++) {
        snprintf(path, PATH_MAX, "%s/%s", folder, *name);
        if (access(path, F_OK) == 0)
            return path;
    }
    return NULL;
}

/* No index is saved, since nothing may be written outside the output. */
static convoy_status open_sources(const convoy_imagenet_sources *sources, Preparation *preparation,
                                  convoy_error *err) {
    convoy_dataset **train = &preparation->sets[CONVOY_SPLIT_TRAIN],
                   **val = &preparation->sets[CONVOY_SPLIT_VAL];
    convoy_dataset_options options = {sizeof options, sources->val, CONVOY_SPLIT_VAL, sources->val_labels,
                                      *preparation->logger};
    /* The small archive goes first, so that a mistake in its labels shows before the long scan. */
    if (sources->val)
        CVY_TRY(convoy_dataset_open(&options, val, err));
    if (!sources->train)
        return CONVOY_OK;
    cvy_log(preparation->logger, CONVOY_LOG_INFO, "listing %s", sources->train);
    CVY_TRY(convoy_dataset_open(
        &(convoy_dataset_options){sizeof options, sources->train, .logger = options.logger}, train, err));
    char found[PATH_MAX];
    if (!*val && (*train)->has_val) {
        options.path = sources->train;
        options.val_labels = sources->val_labels ? sources->val_labels : find_labels(sources->train, found);
        CVY_TRY(convoy_dataset_open(&options, val, err));
    }
    if (!*val && sources->val_labels)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`val-labels` needs the images too; give `val=ILSVRC2012_img_val.tar`");
    const ClassNames *classes = &(*train)->classes;
    return *val ? convoy_dataset_relabel(*val, (const char *const *)classes->items, (int)classes->count, err)
                : CONVOY_OK;
}

static convoy_status describe_job(Preparation *preparation, convoy_error *err) {
    static const int64_t official[] = {ILSVRC_TRAIN_IMAGES, ILSVRC_VAL_IMAGES};
    ExportJob *job = &preparation->job;
    job->signature = cvy_hash(0, (int[]){preparation->shrink, preparation->quality}, 2 * sizeof(int));
    for (int split = 0; split < 2; split++) {
        const convoy_dataset *set = preparation->sets[split];
        if (!set)
            continue;
        const char *path = set->store->listing.root;
        if (set->store->listing.raw.channels)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s is an IDX file, which needs no preparing; give it to `data`", path);
        if (set->images_without_row > 0)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s has no label for %s (images without one: %" PRId64 "); check `val-labels`",
                            path, set->image_without_row, set->images_without_row);
        if (set->rows_without_image > 0)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s lacks %" PRId64 " of the images that have labels; fetch it again", path,
                            set->rows_without_image);
        if (set->classes.count == ILSVRC_CLASSES && set->samples.count != official[split])
            cvy_log(preparation->logger, CONVOY_LOG_WARNING,
                    "%s has %" PRId64 " images, where ILSVRC2012 has %" PRId64, path, set->samples.count,
                    official[split]);
        job->counts[split] = set->samples.count;
        job->classes = &set->classes;
        job->signature =
            cvy_hash(job->signature + (uint64_t)split, &set->fingerprint, sizeof set->fingerprint);
    }
    return CONVOY_OK;
}

convoy_status convoy_data_prepare_imagenet(const convoy_imagenet_sources *sources,
                                           const convoy_export *target, convoy_export_result *result,
                                           convoy_error *err) {
    if (!sources->train && !sources->val)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "give ILSVRC2012_img_train.tar to train on, `val=ILSVRC2012_img_val.tar`, or both");
    if (sources->shrink < 0 || sources->quality < 0 || sources->quality > 100)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "the side to shrink to must be a number of pixels, and the quality 1 to 100");
    Preparation preparation = {.job = {.label = label, .produce = produce},
                               .shrink = sources->shrink,
                               .quality = sources->quality ? sources->quality : DEFAULT_QUALITY,
                               .logger = &target->logger};
    convoy_status status = open_sources(sources, &preparation, err);
    if (status == CONVOY_OK)
        status = describe_job(&preparation, err);
    if (status == CONVOY_OK)
        status = cvy_export_run(&preparation.job, target, result, err);
    convoy_dataset_destroy(preparation.sets[0]);
    convoy_dataset_destroy(preparation.sets[1]);
    return status;
}
