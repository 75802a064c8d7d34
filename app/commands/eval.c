#include <inttypes.h>
#include <stdlib.h>

#include "frame/command.h"
#include "records/record.h"

enum {
    PRINTED_CLASSES = 20,
    RECORDED_CONFUSION_CLASSES = 100,
    USUAL_MISTAKES = 16,
    MOST_LISTED_MISTAKES = 64
};

static void show_progress(void *user, const convoy_progress *progress) {
    cvy_progress_update(user, progress->done, "%.1f images/s", progress->images_per_second);
}

/* The wrong class that most images of this one were taken for, or -1. */
static int commonest_mistake(const convoy_evaluation *result, int index) {
    if (!result->confusion)
        return -1;
    const int64_t *row = result->confusion + (int64_t)index * result->classes;
    int commonest = -1;
    for (int other = 0; other < result->classes; other++)
        if (other != index && row[other] > (commonest < 0 ? 0 : row[commonest]))
            commonest = other;
    return commonest;
}

static int worse_first(const void *left, const void *right, void *scores) {
    int a = *(const int *)left, b = *(const int *)right;
    double difference =
        ((const convoy_class_score *)scores)[a].recall - ((const convoy_class_score *)scores)[b].recall;
    return difference < 0 ? -1 : difference > 0 ? 1 : a - b;
}

static convoy_status print_classes(Console *console, const convoy_trainer *trainer,
                                   const convoy_evaluation *result, const convoy_class_score *scores,
                                   convoy_error *err) {
    int *order = calloc((size_t)result->classes, sizeof *order), count = 0;
    if (!order)
        return CVY_OUT_OF_MEMORY(err);
    for (int i = 0; i < result->classes; i++)
        if (result->class_images[i] > 0)
            order[count++] = i;
    qsort_r(order, (size_t)count, sizeof *order, worse_first, (void *)scores);
    cvy_print(console, "\n%8s %9s %8s  class, worst first\n", "recall", "precision", "images");
    for (int i = 0; i < count && i < PRINTED_CLASSES; i++) {
        int index = order[i], mistake = commonest_mistake(result, index);
        cvy_print(console, "%7.2f%% %8.2f%% %8" PRId64 "  %s", 100 * scores[index].recall,
                  100 * scores[index].precision, result->class_images[index],
                  convoy_trainer_class_name(trainer, index));
        if (mistake >= 0)
            cvy_print(console, " (%" PRId64 " taken for %s)",
                      result->confusion[(int64_t)index * result->classes + mistake],
                      convoy_trainer_class_name(trainer, mistake));
        cvy_print(console, "\n");
    }
    if (count > PRINTED_CLASSES)
        cvy_print(console, "and %d more, which --json lists\n", count - PRINTED_CLASSES);
    free(order);
    return CONVOY_OK;
}

static void record_classes(JsonWriter *json, const convoy_trainer *trainer, const convoy_evaluation *result,
                           const convoy_class_score *scores) {
    cvy_json_begin_array(json, "classes");
    for (int i = 0; i < result->classes; i++) {
        cvy_json_begin_object(json, NULL);
        cvy_json_put_string(json, "name", convoy_trainer_class_name(trainer, i));
        cvy_json_put_integer(json, "images", result->class_images[i]);
        cvy_json_put_integer(json, "correct", result->class_correct[i]);
        cvy_json_put_integer(json, "predicted", scores[i].predicted);
        cvy_json_put_number(json, "precision", scores[i].precision);
        cvy_json_put_number(json, "recall", scores[i].recall);
        cvy_json_put_number(json, "f1", scores[i].f1);
        cvy_json_end_object(json);
    }
    cvy_json_end_array(json);
    if (!result->confusion || result->classes > RECORDED_CONFUSION_CLASSES)
        return;
    cvy_json_begin_array(json, "confusion");
    for (int i = 0; i < result->classes; i++) {
        cvy_json_begin_array(json, NULL);
        for (int predicted = 0; predicted < result->classes; predicted++)
            cvy_json_put_integer(json, NULL, result->confusion[i * result->classes + predicted]);
        cvy_json_end_array(json);
    }
    cvy_json_end_array(json);
}

static void record_mistakes(JsonWriter *json, const convoy_trainer *trainer,
                            const convoy_evaluation_details *details) {
    cvy_json_begin_array(json, "mistakes");
    for (const convoy_mistake *mistake = details->mistakes;
         mistake < details->mistakes + details->mistake_count; mistake++) {
        cvy_json_begin_object(json, NULL);
        cvy_json_put_string(json, "file", mistake->file);
        cvy_json_put_string(json, "label", convoy_trainer_class_name(trainer, mistake->label));
        cvy_json_put_number(json, "label_probability", mistake->label_probability);
        cvy_json_put_string(json, "predicted", convoy_trainer_class_name(trainer, mistake->predicted));
        cvy_json_put_number(json, "predicted_probability", mistake->predicted_probability);
        cvy_json_put_string(json, "thumbnail", mistake->thumbnail);
        cvy_json_end_object(json);
    }
    cvy_json_end_array(json);
}

static convoy_status evaluate(Invocation *call, convoy_trainer *trainer, int mistakes, convoy_error *err) {
    int64_t images = convoy_trainer_describe(trainer)->validation_images;
    Progress progress = cvy_progress_start(&call->console, "image", 0, images);
    convoy_callbacks callbacks = {.progress = show_progress, .user = &progress};
    convoy_evaluation result;
    CVY_TRY(convoy_trainer_evaluate(trainer, &callbacks, &result, err));
    cvy_progress_end(&progress);
    convoy_evaluation_details details;
    CVY_TRY(convoy_trainer_evaluation_details(
        trainer, call->console.json && call->console.rank == 0 ? mistakes : 0, &details, err));

    JsonWriter *json = &call->result;
    cvy_json_put_integer(json, "images", result.images);
    cvy_json_put_integer(json, "correct", result.correct);
    cvy_json_put_number(json, "top1", result.top1);
    cvy_json_put_number(json, "top5", result.top5);
    cvy_json_put_number(json, "balanced_accuracy", details.balanced_accuracy);
    cvy_json_put_number(json, "macro_f1", details.macro_f1);
    cvy_json_put_number(json, "loss", result.loss);
    cvy_json_put_integer(json, "skipped", result.skipped);
    cvy_json_put_number(json, "seconds", result.seconds);
    record_classes(json, trainer, &result, details.classes);
    record_mistakes(json, trainer, &details);
    cvy_record_job(json, trainer, CONVOY_TASK_EVAL, call->cluster);

    cvy_print(
        &call->console,
        "top-1 %.2f%% (%" PRId64 " of %" PRId64 " images), top-5 %.2f%%, loss %.4f, %" PRId64 " skipped\n",
        100 * result.top1, result.correct, result.images, 100 * result.top5, result.loss, result.skipped);
    cvy_print(&call->console, "balanced accuracy %.2f%%, macro F1 %.4f\n", 100 * details.balanced_accuracy,
              details.macro_f1);
    return print_classes(&call->console, trainer, &result, details.classes, err);
}

static convoy_status run_eval(Invocation *call, convoy_error *err) {
    if (!convoy_options_text(call->options, "weights") || !convoy_options_text(call->options, "data"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "eval needs --weights FILE and --data PATH");
    int64_t mistakes = USUAL_MISTAKES;
    CVY_TRY(cvy_flag_integer(call, "mistakes", 0, MOST_LISTED_MISTAKES, &mistakes, err));
    convoy_trainer *trainer;
    CVY_TRY(cvy_invocation_trainer(call, CONVOY_TASK_EVAL, &trainer, err));
    convoy_status status = evaluate(call, trainer, (int)mistakes, err);
    convoy_trainer_destroy(trainer);
    return status;
}

const Command cvy_command_eval = {
    .name = "eval",
    .summary = "Score --weights on --data",
    .details = "Weights that convoy wrote bring their model, class names and preprocessing with them. For a "
               "page with the confusion matrix and the worst mistakes, save what --json prints, and give "
               "that file to convoy report --out report.html.",
    .example = "convoy eval --weights run/model.safetensors --data photos",
    .tasks = CONVOY_TASK_EVAL,
    .flags =
        (const Flag[]){{"mistakes", "N", "How many of the worst mistakes --json lists, with thumbnails [16]"},
                       {NULL}},
    .run = run_eval,
};
