#include <inttypes.h>

#include "frame/command.h"

typedef struct {
    Invocation *call;
    Progress progress;
    int64_t predicted, skipped;
} Predictions;

static void report_file(void *user, const char *file, const convoy_guess *top, int count,
                        const char *problem) {
    Predictions *predictions = user;
    Console *console = &predictions->call->console;
    JsonWriter *json = &predictions->call->result;
    ++*(problem ? &predictions->skipped : &predictions->predicted);

    cvy_print(console, "%s\n", file);
    cvy_json_begin_object(json, NULL);
    cvy_json_put_string(json, "file", file);
    if (problem) {
        cvy_print(console, "  skipped: %s\n", problem);
        cvy_json_put_string(json, "error", problem);
    }
    cvy_json_begin_array(json, "top");
    for (int i = 0; i < count; i++) {
        cvy_print(console, "  %6.2f%%  %s\n", 100 * top[i].probability, top[i].name);
        cvy_json_begin_object(json, NULL);
        cvy_json_put_integer(json, "index", top[i].index);
        cvy_json_put_string(json, "name", top[i].name);
        cvy_json_put_number(json, "probability", top[i].probability);
        cvy_json_end_object(json);
    }
    cvy_json_end_array(json);
    cvy_json_end_object(json);
    cvy_progress_update(&predictions->progress, predictions->predicted + predictions->skipped,
                        "%" PRId64 " skipped", predictions->skipped);
}

static convoy_status run_predict(Invocation *call, convoy_error *err) {
    int64_t top = 5;
    CVY_TRY(cvy_flag_integer(call, "top", 1, INT32_MAX, &top, err));
    if (!convoy_options_text(call->options, "weights") || call->operands.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "predict needs --weights FILE, and image files or folders");
    convoy_trainer *trainer;
    CVY_TRY(cvy_invocation_trainer(call, CONVOY_TASK_PREDICT, &trainer, err));

    Predictions predictions = {call, cvy_progress_start(&call->console, "image", 0, 0)};
    cvy_json_begin_array(&call->result, "predictions");
    convoy_status status = convoy_trainer_predict(trainer, call->operands.items, (int)call->operands.count,
                                                  (int)top, report_file, &predictions, err);
    cvy_json_end_array(&call->result);
    cvy_json_put_integer(&call->result, "skipped", predictions.skipped);
    cvy_progress_end(&predictions.progress);
    convoy_trainer_destroy(trainer);
    if (status == CONVOY_OK && predictions.predicted == 0 && predictions.skipped > 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "found no usable image in %s%s", call->operands.items[0],
                        call->operands.count > 1 ? " or the other paths" : "");
    return status;
}

const Command cvy_command_predict = {
    .name = "predict",
    .operands = "IMAGE_OR_FOLDER...",
    .summary = "Print the likeliest classes of images",
    .details =
        "Weights that convoy wrote bring their model, class names and preprocessing with them. For others,\n"
        "give --labels. A file that is no usable image is named and skipped.",
    .example = "convoy predict --weights run/model.safetensors cat.jpg more-photos",
    .tasks = CONVOY_TASK_PREDICT,
    .flags = (const Flag[]){{"top", "N", "How many classes to print for each image [5]"}, {NULL}},
    .run = run_predict,
};
