#include <inttypes.h>

#include "base/sizes.h"
#include "frame/command.h"
#include "report/document.h"

typedef struct {
    Invocation *call;
    Progress progress;
    bool is_csv;
    int top; /* the guesses for each file */
    int64_t predicted, skipped;
} Predictions;

static void print_text(Console *console, const char *file, const convoy_guess *top, int count,
                       const char *problem) {
    cvy_print(console, "%s\n", file);
    if (problem)
        cvy_print(console, "  skipped: %s\n", problem);
    for (int i = 0; i < count; i++)
        cvy_print(console, "  %6.2f%%  %s\n", 100 * top[i].probability, top[i].name);
}

static void print_csv(const Predictions *predictions, const char *file, const convoy_guess *top, int count,
                      const char *problem) {
    Console *console = &predictions->call->console;
    FILE *stream = console->results;
    cvy_console_set_bar(console, "");
    if (predictions->predicted + predictions->skipped == 1) {
        fputs("file,class,index,probability", stream);
        for (int place = 2; place <= predictions->top; place++)
            fprintf(stream, ",class_%d,index_%d,probability_%d", place, place, place);
        fputs(",error\n", stream);
    }
    cvy_write_csv_text(stream, file);
    for (int i = 0; i < count; i++) {
        fputc(',', stream);
        cvy_write_csv_text(stream, top[i].name);
        fprintf(stream, ",%d,%.6g", top[i].index, top[i].probability);
    }
    for (int i = count; i < predictions->top; i++)
        fputs(",,,", stream);
    fputc(',', stream);
    if (problem)
        cvy_write_csv_text(stream, problem);
    fputc('\n', stream);
}

static void report_file(void *user, const char *file, const convoy_guess *top, int count,
                        const char *problem) {
    Predictions *predictions = user;
    JsonWriter *json = &predictions->call->result;
    ++*(problem ? &predictions->skipped : &predictions->predicted);
    if (predictions->is_csv)
        print_csv(predictions, file, top, count, problem);
    else
        print_text(&predictions->call->console, file, top, count, problem);

    cvy_json_begin_object(json, NULL);
    cvy_json_put_string(json, "file", file);
    if (problem)
        cvy_json_put_string(json, "error", problem);
    cvy_json_begin_array(json, "top");
    for (int i = 0; i < count; i++) {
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
    int is_csv;
    CVY_TRY(cvy_flag_choice(call, "format", "text|csv", &is_csv, err));
    if (is_csv && call->console.json)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "stdout can hold --format csv or --json; give one of them");
    if (!convoy_options_text(call->options, "weights") || call->operands.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "predict needs --weights FILE, and image files or folders");
    convoy_trainer *trainer;
    CVY_TRY(cvy_invocation_trainer(call, CONVOY_TASK_PREDICT, &trainer, err));

    Predictions predictions = {call, cvy_progress_start(&call->console, "image", 0, 0), is_csv,
                               (int)cvy_min(top, convoy_trainer_describe(trainer)->layout.classes)};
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
    .flags = (const Flag[]){{"top", "N", "How many classes to print for each image [5]"},
                            {"format", "text|csv", "csv has a row for each image [text]"},
                            {NULL}},
    .run = run_predict,
};
