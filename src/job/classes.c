#include "job/classes.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "io/text.h"
#include "job/network.h"
#include "weights/fit.h"
#include "weights/weights_file.h"

/* The classes of the weights. Either part may be missing. */
typedef struct {
    int count;
    JsonValue *names;
} StoredHead;

static convoy_status add_name(ClassNames *names, const char *name, convoy_error *err) {
    return cvy_class_names_add(names, name, strlen(name), err);
}

/* Until there are `count` names. */
static convoy_status add_numbers(ClassNames *names, int count, convoy_error *err) {
    while (names->count < count) {
        char number[16];
        snprintf(number, sizeof number, "%d", (int)names->count);
        CVY_TRY(add_name(names, number, err));
    }
    return CONVOY_OK;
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

static convoy_status read_head(const JobSetup *job, const convoy_model *model, const convoy_dataset *dataset,
                               StoredHead *head, convoy_error *err) {
    convoy_model *sample = NULL;
    if (!model)
        CVY_TRY(cvy_network_build(job, 0, 0, &sample, err));
    convoy_status status = cvy_weights_count_classes(job->weights, model ? model : sample, &head->count, err);
    convoy_model_destroy(sample);
    return status ? status : cvy_weights_class_names(job->weights, dataset, &head->names, err);
}

/* From the first of these that is there: a file of labels, the weights' names, a data set. */
static convoy_status take_names(ClassNames *names, const char *labels, const JsonValue *stored,
                                const convoy_dataset *dataset, convoy_error *err) {
    if (labels)
        return read_labels(labels, names, err);
    for (int64_t i = 0; stored && i < stored->count; i++)
        CVY_TRY(add_name(names, stored->items[i].string, err));
    convoy_dataset_info info =
        dataset && !names->count ? convoy_dataset_describe(dataset) : (convoy_dataset_info){0};
    for (int i = 0; i < info.class_count; i++)
        CVY_TRY(add_name(names, info.class_names[i], err));
    return CONVOY_OK;
}

/* For weights without names. Text order would put folder 10 before folder 2. */
static convoy_status take_numbers(ClassNames *names, const JobSetup *job, int count,
                                  const convoy_dataset *data, convoy_error *err) {
    convoy_dataset_info info = convoy_dataset_describe(data);
    int largest = -1;
    for (int i = 0; i < info.class_count; i++) {
        if (cvy_name_number(info.class_names[i]) < 0)
            return CONVOY_OK;
        largest = (int)cvy_max(largest, cvy_name_number(info.class_names[i]));
    }
    if (largest >= count && info.class_count <= count)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "the classes of the data are numbers up to %d, and those of the weights go from 0 to "
                        "%d; give `labels` a file with the data's numbers in the weights' order",
                        largest, count - 1);
    if (largest < count)
        cvy_log(&job->notes, CONVOY_LOG_INFO,
                "the weights have no class names, so each class's number is taken as its index; `labels` "
                "gives another order");
    return largest < count ? add_numbers(names, count, err) : CONVOY_OK;
}

static bool names_differ(const JsonValue *stored, const JobClasses *classes) {
    if (!stored || !stored->count || !classes->named)
        return false;
    for (int i = 0; i < stored->count && i < classes->named; i++)
        if (strcmp(stored->items[i].string, classes->names.items[i]) != 0)
            return true;
    return stored->count != classes->named;
}

/* A folder that was left empty gives a model that looks good and never names that class. */
static convoy_status check_training_classes(const convoy_dataset *training, const JobSetup *job,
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
    if (empty && training->unread_file)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "a class has files but no image, such as %s; convert them to JPEG or PNG, or move "
                        "the folder out of the data",
                        training->unread_file);
    if (info.class_count - empty < 2)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "all training images are of one class, '%s', so there is nothing to tell apart; give "
                        "`data` a folder for each class, or a table of labels",
                        info.class_names[convoy_dataset_label(training, 0)]);
    if (empty)
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "%d of the %d classes cannot be learned, for lack of training images; the first is '%s'",
                empty, info.class_count, info.class_names[first]);
    return CONVOY_OK;
}

/* `needed` is the number of classes that the labels or the data speak of. */
static convoy_status check_count(const JobSetup *job, const StoredHead *head, int needed, convoy_error *err) {
    const char *labels = job->config.labels;
    int count = job->config.classes;
    bool trains = job->task == CONVOY_TASK_TRAIN;
    if (needed > count)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has %d classes, but the model has only %d; %s",
                        labels ? labels : "the data", needed, count,
                        head->count == count && !trains ? "use weights that were trained on these classes"
                                                        : "raise `classes`");
    if (!needed || needed == count)
        return CONVOY_OK;
    if (trains && job->config.data)
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "the model has %d classes, but the data only %d; check `classes`", count, needed);
    else if (!trains && head->count && (labels || !head->names))
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "the weights have %d classes and only %d are named, so those are taken as the first %d; give "
                "all names in order with `labels`",
                count, needed, needed);
    return CONVOY_OK;
}

static convoy_status settle(JobClasses *classes, JobSetup *job, const StoredHead *head,
                            convoy_dataset *training, convoy_dataset *validation, convoy_error *err) {
    Config *config = &job->config;
    ClassNames *names = &classes->names;
    /* Training learns the classes that it is given. All else is about those that the weights have. */
    bool trains = job->task == CONVOY_TASK_TRAIN;
    bool learns_classes =
        trains && (training || config->labels || (config->classes && config->classes != head->count));
    if (job->task == CONVOY_TASK_EVAL && head->count && !head->names && !config->labels)
        CVY_TRY(take_numbers(names, job, head->count, validation, err));
    CVY_TRY(take_names(names, config->labels, learns_classes ? NULL : head->names,
                       training || job->task != CONVOY_TASK_EVAL ? training : validation, err));
    int named = classes->named = (int)names->count;
    if (named && training)
        CVY_TRY(convoy_dataset_relabel(training, (const char *const *)names->items, named, err));
    if (named && validation)
        CVY_TRY(convoy_dataset_relabel(validation, (const char *const *)names->items, named, err));

    if (!config->classes)
        config->classes = head->count && !learns_classes ? head->count : named ? named : 1000;
    int needed = named || !validation ? named : convoy_dataset_describe(validation).class_count;
    CVY_TRY(check_count(job, head, needed, err));
    CVY_TRY(add_numbers(names, config->classes, err));
    classes->replaces_head =
        trains && job->weights && (head->count != config->classes || names_differ(head->names, classes));
    return trains && training ? check_training_classes(training, job, err) : CONVOY_OK;
}

convoy_status cvy_classes_settle(JobClasses *classes, JobSetup *job, const convoy_model *model,
                                 convoy_dataset *training, convoy_dataset *validation, convoy_error *err) {
    if (model)
        job->config.classes = convoy_model_classes(model);
    StoredHead head = {0};
    convoy_status status =
        job->weights ? read_head(job, model, training ? training : validation, &head, err) : CONVOY_OK;
    if (status == CONVOY_OK)
        status = settle(classes, job, &head, training, validation, err);
    cvy_json_destroy(head.names);
    return status;
}
