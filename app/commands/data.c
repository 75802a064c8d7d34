#include "commands/data.h"

#include <string.h>

#include "base/resources.h"

int cvy_data_workers(const Invocation *call) {
    int64_t workers = convoy_options_integer(call->options, "workers");
    return workers > 0 ? (int)workers : cvy_usable_cores();
}

static void read_loader_options(const Invocation *call, int native_size, convoy_loader_options *loader) {
    const convoy_options *options = call->options;
    convoy_loader_options_init(loader);
    if (convoy_options_text(options, "image-size"))
        loader->transform.image_size = (int)convoy_options_integer(options, "image-size");
    else if (native_size)
        loader->transform.image_size = native_size;
    loader->transform.crop_fraction = convoy_options_number(options, "crop-fraction");
    loader->transform.augment = (convoy_augment)convoy_options_integer(options, "augment");
    loader->transform.random_erasing = convoy_options_number(options, "random-erasing");
    loader->transform.exif_orient = convoy_options_flag(options, "exif-orient");
    loader->training = loader->wrap_around = true;
    loader->shuffle = !convoy_options_flag(options, "no-shuffle");
    loader->seed = (uint64_t)convoy_options_integer(options, "seed");
    loader->global_batch = convoy_options_integer(options, "batch");
    loader->workers = cvy_data_workers(call);
    if (convoy_options_text(options, "prefetch"))
        loader->prefetch = (int)convoy_options_integer(options, "prefetch");
}

/* `unlabelled_split` is NULL for the split and the labels that the options give. */
static convoy_status prepare(Invocation *call, convoy_split split, const char *unlabelled_split,
                             DataInput *input, convoy_error *err) {
    *input = (DataInput){0};
    if (call->operands.count > 1 || (call->operands.count == 1 && convoy_options_text(call->options, "data")))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "name one data set; put a pattern of shards in quotes");
    if (call->operands.count == 1)
        CVY_TRY(convoy_options_set(call->options, "data", call->operands.items[--call->operands.count], err));
    convoy_dataset_options options;
    convoy_dataset_options_init(&options);
    options.path = convoy_options_text(call->options, "data");
    options.split = split;
    options.val_labels = convoy_options_text(call->options, "val-labels");
    options.logger = call->logger;
    if (options.path && strncmp(options.path, "zmq:", 4) == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "this command reads files; time a stream with `convoy bench --data %s`",
                        options.path);
    convoy_dataset_choices choices = {.struct_size = sizeof choices,
                                      .split = unlabelled_split ? unlabelled_split
                                                                : convoy_options_text(call->options, "split"),
                                      .without_labels = unlabelled_split,
                                      .images = convoy_options_text(call->options, "images"),
                                      .file_column = convoy_options_text(call->options, "file-column"),
                                      .label_column = convoy_options_text(call->options, "label-column"),
                                      .validates_training = split == CONVOY_SPLIT_VAL};
    CVY_TRY(convoy_dataset_open_with(&options, &choices, &input->dataset, err));
    if (convoy_options_text(call->options, "labels") && !unlabelled_split)
        CVY_TRY(convoy_dataset_relabel_from_file(input->dataset, convoy_options_text(call->options, "labels"),
                                                 err));
    input->interpolation = (convoy_interpolation)convoy_options_integer(call->options, "interpolation");
    read_loader_options(call, convoy_dataset_describe(input->dataset).image_size, &input->options);
    return CONVOY_OK;
}

convoy_status cvy_data_input_prepare(Invocation *call, convoy_split split, DataInput *input,
                                     convoy_error *err) {
    return prepare(call, split, NULL, input, err);
}

convoy_status cvy_data_input_unlabelled(Invocation *call, const char *split, DataInput *input,
                                        convoy_error *err) {
    return prepare(call, CONVOY_SPLIT_TRAIN, split, input, err);
}

convoy_status cvy_data_input_open(Invocation *call, DataInput *input, int64_t steps, convoy_error *err) {
    CVY_TRY(cvy_data_input_prepare(call, CONVOY_SPLIT_TRAIN, input, err));
    input->options.steps = steps;
    return cvy_data_input_start(input, &input->options, err);
}

void cvy_data_input_close(DataInput *input) {
    convoy_loader_destroy(input->loader);
    convoy_dataset_destroy(input->dataset);
    *input = (DataInput){0};
}
