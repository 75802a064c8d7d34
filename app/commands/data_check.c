#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "commands/duplicates.h"

enum { SHEET_COLUMNS = 8, SHEET_ROWS = 4, SHEET_GAP = 2, MAX_SHEET_IMAGE_SIZE = 1024, MOST_SPLITS = 16 };

typedef struct {
    DataInput items[MOST_SPLITS];
    int count;
} DataInputs;

static convoy_status write_preview(DataInput *input, const char *path, convoy_error *err) {
    convoy_loader_options options = input->options;
    options.global_batch = SHEET_COLUMNS * SHEET_ROWS;
    options.steps = 1;
    int64_t size = options.transform.image_size, pitch = size + SHEET_GAP;
    if (size > MAX_SHEET_IMAGE_SIZE)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--preview takes an --image-size of up to %d",
                        MAX_SHEET_IMAGE_SIZE);
    convoy_batch batch;
    CVY_TRY(cvy_data_input_start(input, &options, err));
    CVY_TRY(convoy_loader_next(input->loader, &batch, err));
    int64_t width = SHEET_COLUMNS * pitch - SHEET_GAP, height = SHEET_ROWS * pitch - SHEET_GAP;
    uint8_t *sheet = malloc((size_t)(width * height * 3));
    if (!sheet)
        return CVY_OUT_OF_MEMORY(err);
    memset(sheet, 255, (size_t)(width * height * 3));
    for (int64_t i = 0; i < batch.rows; i++)
        for (int64_t y = 0; y < size; y++)
            memcpy(sheet + ((i / SHEET_COLUMNS * pitch + y) * width + i % SHEET_COLUMNS * pitch) * 3,
                   (const uint8_t *)batch.images + (i * size + y) * size * 3, (size_t)size * 3);
    convoy_status status = convoy_image_save(path, sheet, (int)width, (int)height, err);
    free(sheet);
    return status;
}

/* Evaluation decodes each file to its end, and the smallest output makes the rest of its work free. */
static convoy_status decode_all(Invocation *call, DataInput *input, convoy_error *err) {
    convoy_loader_options options = input->options;
    options.training = false;
    options.transform.image_size = 8;
    options.global_batch = 256;
    options.prefetch = 4;
    CVY_TRY(convoy_dataset_keep_digests(input->dataset, err));
    CVY_TRY(cvy_data_input_start(input, &options, err));
    int64_t count = convoy_dataset_describe(input->dataset).count, start_ns = cvy_now_ns();
    Progress progress = cvy_progress_start(&call->console, "image", 0, count);
    for (int64_t done = 0; done < count;) {
        convoy_batch batch;
        CVY_TRY(convoy_loader_next(input->loader, &batch, err));
        done += batch.valid + batch.skipped;
        cvy_progress_update(&progress, done, "%.0f images/s", (double)done / cvy_seconds_since(start_ns));
    }
    cvy_progress_end(&progress);
    convoy_loader_destroy(input->loader);
    input->loader = NULL;
    return CONVOY_OK;
}

static void report_skipped(Invocation *call, const convoy_dataset *dataset) {
    cvy_json_begin_array(&call->result, "skipped");
    for (int64_t i = 0, count = convoy_dataset_describe(dataset).count; i < count; i++) {
        const char *reason = convoy_dataset_failure(dataset, i);
        if (!reason)
            continue;
        char name[2 * PATH_MAX];
        convoy_dataset_name(dataset, i, name, sizeof name);
        cvy_json_begin_object(&call->result, NULL);
        cvy_json_put_string(&call->result, "file", name);
        cvy_json_put_string(&call->result, "reason", reason);
        cvy_json_end_object(&call->result);
    }
    cvy_json_end_array(&call->result);
}

static convoy_status report(Invocation *call, const convoy_dataset *dataset, const char *heading,
                            convoy_error *err) {
    convoy_dataset_info info = convoy_dataset_describe(dataset);
    int64_t skipped = convoy_dataset_failure_count(dataset), usable = info.count - skipped;
    if (usable == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "none of the %" PRId64 " images in %s is usable; the warnings above say why",
                        info.count, convoy_options_text(call->options, "data"));
    int64_t *counts = calloc((size_t)info.class_count, sizeof *counts);
    if (!counts)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < info.count; i++)
        counts[convoy_dataset_label(dataset, i)] += !convoy_dataset_failure(dataset, i);

    JsonWriter *result = &call->result;
    cvy_json_put_string(result, "format", info.format);
    cvy_json_put_integer(result, "images", usable);
    cvy_json_begin_array(result, "classes");
    for (int i = 0; i < info.class_count; i++)
        cvy_json_put_string(result, NULL, info.class_names[i]);
    cvy_json_end_array(result);
    cvy_json_begin_array(result, "counts");
    cvy_print(&call->console, "%6s %9s  %s\n", "index", "images", "class");
    for (int i = 0; i < info.class_count; i++) {
        cvy_json_put_integer(result, NULL, counts[i]);
        cvy_print(&call->console, "%6d %9" PRId64 "  %s\n", i, counts[i], info.class_names[i]);
    }
    cvy_json_end_array(result);
    report_skipped(call, dataset);
    cvy_print(&call->console, "%s%s usable images in %d classes (%s), %" PRId64 " skipped\n", heading,
              cvy_count_text(usable).text, info.class_count, info.format, skipped);
    free(counts);
    return CONVOY_OK;
}

static convoy_status check_val(Invocation *call, const convoy_dataset_info *train, DataInput *val,
                               convoy_error *err) {
    CVY_TRY(cvy_data_input_prepare(call, CONVOY_SPLIT_VAL, val, err));
    CVY_TRY(convoy_dataset_relabel(val->dataset, train->class_names, train->class_count, err));
    CVY_TRY(decode_all(call, val, err));
    cvy_json_begin_object(&call->result, "val");
    CVY_TRY(report(call, val->dataset, "val: ", err));
    cvy_json_end_object(&call->result);
    return CONVOY_OK;
}

/* A test split is not counted, but what leaks into it is reported. */
static convoy_status read_other_splits(Invocation *call, DataInputs *inputs, convoy_error *err) {
    const char *name;
    for (int i = 0;
         inputs->count < MOST_SPLITS && (name = convoy_dataset_split_at(inputs->items[0].dataset, i)); i++) {
        bool is_read = false;
        for (int j = 0; j < inputs->count; j++)
            is_read |= strcmp(name, convoy_dataset_split(inputs->items[j].dataset)) == 0;
        if (is_read)
            continue;
        DataInput *input = &inputs->items[inputs->count];
        convoy_error problem;
        convoy_status status = cvy_data_input_unlabelled(call, name, input, &problem);
        inputs->count += status == CONVOY_OK;
        if (status == CONVOY_OK) {
            CVY_TRY(decode_all(call, input, err));
        } else {
            cvy_note(&call->console, "the split '%s' is not searched for duplicates: %s", name,
                     problem.message);
            cvy_data_input_close(input);
        }
    }
    return CONVOY_OK;
}

static convoy_status check(Invocation *call, DataInputs *inputs, convoy_error *err) {
    DataInput *train = &inputs->items[inputs->count++], *val = train + 1;
    CVY_TRY(cvy_data_input_prepare(call, CONVOY_SPLIT_TRAIN, train, err));
    convoy_dataset_info info = convoy_dataset_describe(train->dataset);
    CVY_TRY(decode_all(call, train, err));
    CVY_TRY(report(call, train->dataset, info.has_val ? "train: " : "", err));
    const char *preview = cvy_flag_text(call, "preview");
    if (preview) {
        CVY_TRY(write_preview(train, preview, err));
        cvy_note(&call->console, "wrote %d training samples to %s", SHEET_COLUMNS * SHEET_ROWS, preview);
    }
    inputs->count += info.has_val;
    if (info.has_val)
        CVY_TRY(check_val(call, &info, val, err));
    cvy_json_put_integer(&call->result, "val_images",
                         info.has_val ? convoy_dataset_describe(val->dataset).count -
                                            convoy_dataset_failure_count(val->dataset)
                                      : 0);
    CVY_TRY(read_other_splits(call, inputs, err));
    return cvy_report_duplicates(call, inputs->items, inputs->count, err);
}

static convoy_status run(Invocation *call, convoy_error *err) {
    CVY_TRY(cvy_invocation_join(call, err));
    DataInputs inputs = {0};
    convoy_status status = check(call, &inputs, err);
    while (inputs.count > 0)
        cvy_data_input_close(&inputs.items[--inputs.count]);
    return status;
}

const Command cvy_command_data_check = {
    .name = "data check",
    .operands = "[PATH]",
    .summary = "Decode every image of a data set; count each class, and name bad and duplicate files",
    .details =
        "Where the path holds train/ and val/, both are checked, and the JSON has the second under \"val\".",
    .example = "convoy data check --data photos --preview sheet.png",
    .options =
        (const char *const[]){"data", "split", "images", "file-column", "label-column", "labels",
                              "val-labels", "workers", "image-size", "augment", "interpolation",
                              "crop-fraction", "random-erasing", "exif-orient", "no-shuffle", "seed", NULL},
    .flags =
        (const Flag[]){{"preview", "FILE", "Write a contact sheet of 32 augmented samples, as PNG or JPEG"},
                       {NULL}},
    .run = run,
};
