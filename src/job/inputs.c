#include "job/inputs.h"

#include <string.h>
#include <sys/stat.h>

#include "base/sizes.h"
#include "job/network.h"
#include "job/split.h"
#include "weights/fit.h"

/* Prediction is mostly asked of a few files, and a batch is run whole however few it holds. */
enum { PREDICTION_BATCH = 4 };

static convoy_status open_dataset(const JobSetup *job, const char *path, convoy_split split,
                                  convoy_dataset **out, convoy_error *err) {
    if (cvy_zmq_endpoint(path))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a stream has no end to score up to; give `%s` a data set",
                        path == job->config.val ? "val" : "data");
    convoy_dataset_options options;
    convoy_dataset_options_init(&options);
    options.path = path;
    options.split = split;
    options.val_labels = split == CONVOY_SPLIT_VAL ? job->config.val_labels : NULL;
    options.logger = job->logger;
    const Config *config = &job->config;
    bool validates = split == CONVOY_SPLIT_VAL && job->task == CONVOY_TASK_TRAIN;
    convoy_dataset_choices choices = {.struct_size = sizeof choices,
                                      .split = config->split,
                                      .images = config->images,
                                      .file_column = config->file_column,
                                      .label_column = config->label_column,
                                      .out = config->out,
                                      .validates_training = validates};
    return convoy_dataset_open_with(&options, &choices, out, err);
}

static convoy_status split_dataset(Inputs *inputs, JobSetup *job, convoy_error *err) {
    const Config *config = &job->config;
    if (!config->data || cvy_zmq_endpoint(config->data) || (job->task == CONVOY_TASK_TRAIN && config->val))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`val-split` needs a data set in `data`, and no `val`");
    CVY_TRY(open_dataset(job, config->data, CONVOY_SPLIT_TRAIN, &inputs->training, err));
    return cvy_split_hold_out(job, inputs->training, &inputs->validation, err);
}

static convoy_status open_datasets(Inputs *inputs, JobSetup *job, convoy_error *err) {
    const Config *config = &job->config;
    bool trains = job->task == CONVOY_TASK_TRAIN, scores = job->task == CONVOY_TASK_EVAL;
    if (scores && !config->data)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is nothing to score; give `data`");
    if ((trains || scores) && config->val_split > 0)
        return split_dataset(inputs, job, err);
    if (scores)
        return open_dataset(job, config->data, CONVOY_SPLIT_VAL, &inputs->validation, err);
    if (config->data && !cvy_zmq_endpoint(config->data) && job->task != CONVOY_TASK_PREDICT)
        CVY_TRY(open_dataset(job, config->data, CONVOY_SPLIT_TRAIN, &inputs->training, err));
    bool holds_both = inputs->training && convoy_dataset_describe(inputs->training).has_val;
    const char *val = config->val ? config->val : holds_both ? config->data : NULL;
    return trains && val ? open_dataset(job, val, CONVOY_SPLIT_VAL, &inputs->validation, err) : CONVOY_OK;
}

static bool has_format(const Inputs *inputs, const char *format) {
    return (inputs->training && strcmp(convoy_dataset_describe(inputs->training).format, format) == 0) ||
           (inputs->validation && strcmp(convoy_dataset_describe(inputs->validation).format, format) == 0);
}

static bool is_same_file(const char *one, const char *other) {
    struct stat a, b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Each of these leaves a score that is not the one that was asked for. */
static void warn_of_misreadings(const Inputs *inputs, const JobSetup *job) {
    const Config *config = &job->config;
    if (!inputs->training && !inputs->validation)
        return;
    bool has_fields = has_format(inputs, "table") || has_format(inputs, "webdataset") || config->val_labels;
    bool names_label = config->label_column && strcmp(config->label_column, "none") != 0;
    const char *idle = config->images && !has_format(inputs, "table") ? "images"
                       : names_label && !has_fields                   ? "label-column"
                       : config->file_column && !has_fields           ? "file-column"
                                                                      : NULL;
    if (idle)
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "`%s` has no effect, since %s is no table; give one as `data`", idle, config->data);
    if (job->task == CONVOY_TASK_TRAIN && config->val_labels &&
        (!inputs->validation || config->val_split > 0))
        cvy_log(&job->notes, CONVOY_LOG_WARNING, "%s is not read; give the images that it labels as `val`",
                config->val_labels);
    if (job->task == CONVOY_TASK_TRAIN && inputs->training && config->val &&
        !convoy_dataset_describe(inputs->training).has_val && is_same_file(config->data, config->val))
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "`val` is the training set, which flatters the score; `val-split` holds images out");
}

static void fit_to_data(const Inputs *inputs, JobSetup *job) {
    Config *config = &job->config;
    const convoy_dataset *first = inputs->training ? inputs->training : inputs->validation;
    int own_size = first ? convoy_dataset_describe(first).image_size : 0;
    if (!config->image_size)
        config->image_size = own_size;
    if (own_size && !CVY_GIVEN(job->asked, crop_fraction))
        config->crop_fraction = 1; /* IDX images are not cropped, so neither are files that come later */
    if (first)
        config->input_type = CONVOY_PIXELS_UINT8;
    if (cvy_job_trains(job) || CVY_GIVEN(job->asked, batch) || config->chunks)
        return;
    int64_t enough = inputs->validation ? cvy_ceil_div(convoy_dataset_describe(inputs->validation).count,
                                                       job->layout.replicas)
                                        : PREDICTION_BATCH;
    config->batch = (int)cvy_max(1, cvy_min(enough, config->batch));
}

convoy_status cvy_inputs_open(Inputs *inputs, JobSetup *job, const convoy_model *model, convoy_error *err) {
    if (!job->weights && !model && !cvy_job_trains(job))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is no trained model; give `weights=FILE`");
    CVY_TRY(open_datasets(inputs, job, err));
    warn_of_misreadings(inputs, job);
    fit_to_data(inputs, job);
    CVY_TRY(cvy_classes_settle(&inputs->classes, job, model, inputs->training, inputs->validation, err));
    CVY_TRY(cvy_job_set_model(job, model, err));
    return job->weights
               ? cvy_weights_check(job->weights, job->model, inputs->classes.replaces_head, &job->notes, err)
               : CONVOY_OK;
}

void cvy_inputs_release(Inputs *inputs) {
    convoy_dataset_destroy(inputs->validation);
    convoy_dataset_destroy(inputs->training);
    cvy_class_names_release(&inputs->classes.names);
    *inputs = (Inputs){0};
}

convoy_loader_options cvy_loader_options(const JobSetup *job) {
    const Config *config = &job->config;
    convoy_loader_options loader;
    convoy_loader_options_init(&loader);
    loader.transform.image_size = config->image_size;
    loader.transform.crop_fraction = config->crop_fraction;
    loader.transform.exif_orient = config->exif_orient;
    loader.seed = (uint64_t)config->seed;
    loader.global_batch = loader.slice_rows = (int64_t)config->batch * config->replicas;
    loader.workers = config->workers;
    if (config->prefetch)
        loader.prefetch = config->prefetch;
    return loader;
}
