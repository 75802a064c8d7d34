#include "job/inputs.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "io/text.h"
#include "weights/weights_file.h"

/* Prediction is mostly asked of a few files, and a batch is run whole however few it holds. */
enum { PREDICTION_BATCH = 4 };

const char *cvy_zmq_endpoint(const convoy_options *options) {
    const char *data = convoy_options_text(options, "data");
    return data && strncmp(data, "zmq:", 4) == 0 ? data + 4 : NULL;
}

static convoy_status add_name(ClassNames *names, const char *name, convoy_error *err) {
    return cvy_class_names_add(names, name, strlen(name), err);
}

static convoy_status read_labels(const char *path, ClassNames *names, convoy_error *err) {
    TextTable table;
    CVY_TRY(cvy_text_read(path, TEXT_LINES, &table, err));
    convoy_status status = CONVOY_OK;
    if (table.fields.count == 0 || table.fields.count > MAX_CLASSES)
        status =
            CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s must list 1 to %d classes, one a line", path, MAX_CLASSES);
    for (int64_t i = 0; status == CONVOY_OK && i < table.fields.count; i++)
        status = add_name(names, table.fields.items[i], err);
    cvy_text_release(&table);
    return status;
}

static convoy_status copy_names(ClassNames *names, const convoy_dataset *dataset, convoy_error *err) {
    convoy_dataset_info info = convoy_dataset_describe(dataset);
    for (int i = 0; i < info.class_count; i++)
        CVY_TRY(add_name(names, info.class_names[i], err));
    return CONVOY_OK;
}

static bool same_names(const ClassNames *a, const ClassNames *b) {
    for (int64_t i = 0; i < a->count && i < b->count; i++)
        if (strcmp(a->items[i], b->items[i]) != 0)
            return false;
    return a->count == b->count;
}

static convoy_status read_stored_names(const TensorFile *weights, ClassNames *names, convoy_error *err) {
    JsonValue *list;
    convoy_status status = cvy_weights_class_names(weights, &list, err);
    for (int64_t i = 0; list && status == CONVOY_OK && i < list->count; i++)
        status = add_name(names, list->items[i].string, err);
    cvy_json_destroy(list);
    return status;
}

static convoy_status open_dataset(const JobSetup *job, const char *option, convoy_split split,
                                  convoy_dataset **out, convoy_error *err) {
    convoy_dataset_options options;
    convoy_dataset_options_init(&options);
    options.path = convoy_options_text(job->options, option);
    options.split = split;
    options.val_labels = split == CONVOY_SPLIT_VAL ? convoy_options_text(job->options, "val-labels") : NULL;
    options.logger = job->logger;
    if (strncmp(options.path, "zmq:", 4) == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a stream has no end to score up to; give --%s a data set",
                        option);
    return convoy_dataset_open(&options, out, err);
}

static convoy_status open_datasets(Inputs *inputs, const JobSetup *job, convoy_error *err) {
    const convoy_options *options = job->options;
    bool trains = job->task == CONVOY_TASK_TRAIN, scores = job->task == CONVOY_TASK_EVAL;
    double share = trains || scores ? convoy_options_number(options, "val-split") : 0;
    bool has_val = trains && cvy_options_has(options, "val");
    bool has_data = cvy_options_has(options, "data") && job->task != CONVOY_TASK_PREDICT &&
                    (scores || !cvy_zmq_endpoint(options));
    if (scores && !has_data)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is nothing to score; give --data");
    if (share > 0 && (has_val || !has_data))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--val-split needs a data set in --data, and no --val");
    if (scores && share == 0)
        return open_dataset(job, "data", CONVOY_SPLIT_VAL, &inputs->validation, err);
    if (has_data)
        CVY_TRY(open_dataset(job, "data", CONVOY_SPLIT_TRAIN, &inputs->training, err));
    if (share > 0)
        return convoy_dataset_hold_out(inputs->training, share,
                                       (uint64_t)convoy_options_integer(options, "seed"), &inputs->validation,
                                       err);
    if (has_val || (trains && has_data && convoy_dataset_describe(inputs->training).has_val))
        return open_dataset(job, has_val ? "val" : "data", CONVOY_SPLIT_VAL, &inputs->validation, err);
    return CONVOY_OK;
}

/* Names come from --labels; else from the data in training, and from the weights elsewhere. */
static convoy_status name_classes(Inputs *inputs, const JobSetup *job, const ClassNames *stored,
                                  convoy_error *err) {
    convoy_dataset *first = inputs->training ? inputs->training : inputs->validation;
    const char *labels = convoy_options_text(job->options, "labels");
    ClassNames *names = &inputs->class_names;
    if (labels) {
        CVY_TRY(read_labels(labels, names, err));
    } else if (stored->count && !(job->task == CONVOY_TASK_TRAIN && inputs->training)) {
        for (int64_t i = 0; i < stored->count; i++)
            CVY_TRY(add_name(names, stored->items[i], err));
    } else if (inputs->training || job->task == CONVOY_TASK_EVAL) {
        CVY_TRY(copy_names(names, first, err));
    }
    convoy_dataset *both[] = {inputs->training, inputs->validation};
    for (int i = 0; i < 2 && names->count; i++)
        if (both[i])
            CVY_TRY(
                convoy_dataset_relabel(both[i], (const char *const *)names->items, (int)names->count, err));
    inputs->named_classes = (int)names->count;
    return CONVOY_OK;
}

static convoy_status count_classes(Inputs *inputs, JobSetup *job, const convoy_model *model,
                                   int stored_classes, convoy_error *err) {
    convoy_options *options = job->options;
    bool has_labels = cvy_options_has(options, "labels"), trains = job->task == CONVOY_TASK_TRAIN;
    int named = inputs->named_classes;
    int classes = model ? convoy_model_classes(model) : (int)convoy_options_integer(options, "classes");
    if (!classes && trains && (inputs->training || has_labels))
        classes = named;
    if (!classes)
        classes = stored_classes ? stored_classes : named ? named : 1000;
    if (trains && !inputs->training && !has_labels && classes != stored_classes) {
        cvy_class_names_release(
            &inputs->class_names); /* they belong to a head that is about to be replaced */
        named = inputs->named_classes = 0;
    }
    if (inputs->validation && !named)
        named = convoy_dataset_describe(inputs->validation).class_count;
    if (named > classes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has %d classes, but the model has only %d; %s",
                        has_labels ? convoy_options_text(options, "labels") : "the data", named, classes,
                        stored_classes == classes && !trains
                            ? "use weights that were trained on these classes"
                            : "raise --classes");
    if (named && named < classes && stored_classes && !trains &&
        (has_labels || !cvy_safetensors_metadata(inputs->weights, METADATA_CLASSES)))
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "the weights have %d classes and only %d are named, so those are taken as the first %d; give "
                "all names in order with --labels",
                classes, named, named);
    if (named && named < classes && trains && inputs->training)
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "the model has %d classes, but the data only %d; check --classes", classes, named);
    for (int i = inputs->named_classes; i < classes; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        CVY_TRY(add_name(&inputs->class_names, number, err));
    }
    return cvy_options_set_number(options, "classes", classes, err);
}

/* A folder that was left empty gives a model that looks good and never names that class. */
static convoy_status warn_of_empty_classes(const convoy_dataset *training, const JobSetup *job,
                                           convoy_error *err) {
    convoy_dataset_info info = convoy_dataset_describe(training);
    bool *has_image = calloc((size_t)info.class_count, sizeof *has_image);
    if (!has_image)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < info.count; i++)
        has_image[convoy_dataset_label(training, i)] = true;
    int empty = 0, first = 0;
    for (int label = 0; label < info.class_count; label++)
        if (!has_image[label] && empty++ == 0)
            first = label;
    free(has_image);
    if (empty)
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "%d of the %d classes cannot be learned, for lack of training images; the first is '%s'",
                empty, info.class_count, info.class_names[first]);
    return CONVOY_OK;
}

static convoy_status fit_to_data(const Inputs *inputs, JobSetup *job, convoy_error *err) {
    convoy_options *options = job->options;
    const convoy_dataset *first = inputs->training ? inputs->training : inputs->validation;
    int own_size = first ? convoy_dataset_describe(first).image_size : 0;
    if (own_size && !cvy_options_has(options, "image-size"))
        CVY_TRY(cvy_options_set_number(options, "image-size", own_size, err));
    if (own_size) /* IDX images are not cropped, so neither are files that the model meets later */
        CVY_TRY(cvy_options_suggest(options, "crop-fraction", "1", err));
    if (first)
        CVY_TRY(convoy_options_set(options, "input-type", "uint8", err));
    if (cvy_job_trains(job) || convoy_options_is_set(options, "batch") || cvy_options_has(options, "chunks"))
        return CONVOY_OK;
    int64_t enough = inputs->validation ? cvy_ceil_div(convoy_dataset_describe(inputs->validation).count,
                                                       job->layout.replicas)
                                        : PREDICTION_BATCH;
    int64_t batch = cvy_max(1, cvy_min(enough, convoy_options_integer(options, "batch")));
    return cvy_options_set_number(options, "batch", (double)batch, err);
}

static convoy_status settle(Inputs *inputs, JobSetup *job, const convoy_model *model, ClassNames *stored,
                            convoy_error *err) {
    const char *path = convoy_options_text(job->options, "weights");
    if (!path && !model && !cvy_job_trains(job))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is no trained model; give --weights FILE");
    if (path)
        CVY_TRY(cvy_weights_open(path, &inputs->weights, err));
    CVY_TRY(open_datasets(inputs, job, err));
    int stored_classes = 0;
    if (path) {
        CVY_TRY(cvy_weights_suggest_options(inputs->weights, job->options, !model, &job->notes, err));
        CVY_TRY(read_stored_names(inputs->weights, stored, err));
        convoy_model *sample = NULL;
        if (!model)
            CVY_TRY(
                convoy_model_create_named(convoy_options_text(job->options, "model"), 0, 1000, &sample, err));
        stored_classes = cvy_weights_count_classes(inputs->weights, model ? model : sample);
        convoy_model_destroy(sample);
    }
    CVY_TRY(fit_to_data(inputs, job, err));
    CVY_TRY(name_classes(inputs, job, stored, err));
    CVY_TRY(count_classes(inputs, job, model, stored_classes, err));
    if (job->task == CONVOY_TASK_TRAIN && inputs->training)
        CVY_TRY(warn_of_empty_classes(inputs->training, job, err));
    CVY_TRY(cvy_job_set_model(job, model, err));
    if (!path)
        return CONVOY_OK;
    ClassNames named = {inputs->class_names.items, inputs->named_classes};
    inputs->replaces_head =
        job->task == CONVOY_TASK_TRAIN && (stored_classes != convoy_model_classes(job->model) ||
                                           (stored->count && named.count && !same_names(stored, &named)));
    return cvy_weights_check(inputs->weights, job->model, inputs->replaces_head, err);
}

convoy_status cvy_inputs_open(Inputs *inputs, JobSetup *job, const convoy_model *model, convoy_error *err) {
    ClassNames stored = {0};
    convoy_status status = settle(inputs, job, model, &stored, err);
    cvy_class_names_release(&stored);
    return status;
}

void cvy_inputs_release(Inputs *inputs) {
    cvy_safetensors_close(inputs->weights);
    convoy_dataset_destroy(inputs->validation);
    convoy_dataset_destroy(inputs->training);
    cvy_class_names_release(&inputs->class_names);
    *inputs = (Inputs){0};
}

convoy_loader_options cvy_loader_options(const JobSetup *job) {
    const convoy_options *options = job->options;
    convoy_loader_options loader;
    convoy_loader_options_init(&loader);
    loader.transform.image_size = job->layout.image_size;
    loader.transform.crop_fraction = convoy_options_number(options, "crop-fraction");
    loader.transform.exif_orient = convoy_options_flag(options, "exif-orient");
    loader.seed = (uint64_t)convoy_options_integer(options, "seed");
    loader.global_batch = loader.slice_rows = (int64_t)job->layout.batch * job->layout.local_replicas;
    loader.workers = (int)convoy_options_integer(options, "workers");
    if (cvy_options_has(options, "prefetch"))
        loader.prefetch = (int)convoy_options_integer(options, "prefetch");
    return loader;
}
