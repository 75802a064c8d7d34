#include <inttypes.h>

#include "frame/command.h"
#include "records/record.h"

typedef struct {
    Progress steps, validation;
    bool is_validating;
} TrainDisplay;

static void note_epoch(Console *console, const convoy_progress *progress) {
    char validation[128] = "";
    if (progress->validation)
        snprintf(validation, sizeof validation, "  validation loss %.4f  top-1 %.2f%%%s",
                 progress->validation->loss, 100 * progress->validation->top1,
                 progress->is_best ? " (best)" : "");
    cvy_note(console, "epoch %" PRId64 "/%" PRId64 "  training loss %.4f  top-1 %.2f%%%s  %s",
             progress->epoch, progress->epochs, progress->epoch_loss, 100 * progress->epoch_top1, validation,
             cvy_duration_text(progress->seconds).text);
}

static void show_progress(void *user, const convoy_progress *progress) {
    TrainDisplay *display = user;
    Console *console = display->steps.console;
    if (progress->event == CONVOY_EVENT_STEP) {
        cvy_progress_update(&display->steps, progress->done, "%.1f images/s  loss %.4f  lr %.3g",
                            progress->images_per_second, progress->step.loss, progress->step.rate);
    } else if (progress->event == CONVOY_EVENT_EPOCH) {
        note_epoch(console, progress);
    } else if (progress->event == CONVOY_EVENT_EVALUATING) {
        if (!display->is_validating)
            display->validation = cvy_progress_start(console, "validation", progress->done, progress->total);
        else if (console->is_terminal) /* in a log, the epoch's line is enough */
            cvy_progress_update(&display->validation, progress->done, "%.1f images/s",
                                progress->images_per_second);
    }
    display->is_validating = progress->event == CONVOY_EVENT_EVALUATING;
}

static bool should_stop(void *user) {
    (void)user;
    return cvy_stop_requested();
}

static void record_result(JsonWriter *json, const convoy_train_result *result, bool stopped) {
    cvy_json_put_integer(json, "steps", result->steps);
    cvy_json_put_integer(json, "images", result->images);
    cvy_json_put_number(json, "epochs", result->epochs);
    cvy_json_put_number(json, "seconds", result->seconds);
    cvy_json_put_number(json, "images_per_second", result->images_per_second);
    cvy_json_put_number(json, "loss", result->loss);
    cvy_json_put_number(json, "train_top1", result->train_top1);
    cvy_json_put_integer(json, "resumed_from_step", result->resumed_from_step);
    cvy_json_put_integer(json, "skipped_steps", result->skipped_steps);
    cvy_json_put_integer(json, "skipped_images", result->skipped_images);
    cvy_json_put_bool(json, "stopped", stopped);
    cvy_json_put_integer(json, "peak_rss_bytes", convoy_peak_rss_bytes());
    if (result->validated) {
        cvy_json_put_number(json, "top1", result->top1);
        cvy_json_put_number(json, "top5", result->top5);
        cvy_json_put_number(json, "validation_loss", result->validation_loss);
        cvy_json_put_number(json, "best_top1", result->best_top1);
        cvy_json_put_integer(json, "best_epoch", result->best_epoch);
    }
    if (result->reached_target)
        cvy_json_put_number(json, "seconds_to_target", result->seconds_to_target);
}

static void print_result(Invocation *call, const convoy_options *options, const convoy_train_result *result,
                         bool stopped) {
    Console *console = &call->console;
    cvy_print(console, "%s step %" PRId64 ": %s images in %s, %.2f images per second\n",
              stopped ? "Stopped after" : "Trained to", result->steps, cvy_count_text(result->images).text,
              cvy_duration_text(result->seconds).text, result->images_per_second);
    cvy_print(console, "  training:    loss %.4f in the last step, top-1 %.2f%% in the last epoch\n",
              result->loss, 100 * result->train_top1);
    if (result->validated)
        cvy_print(console,
                  "  validation:  loss %.4f, top-1 %.2f%%, top-5 %.2f%%; best top-1 %.2f%% in epoch %" PRId64
                  "\n",
                  result->validation_loss, 100 * result->top1, 100 * result->top5, 100 * result->best_top1,
                  result->best_epoch);
    double target = convoy_options_number(options, "target-top1");
    if (target > 0 && !result->reached_target && !stopped)
        cvy_print(console, "  target:      missed; top-1 never reached %.2f%%\n", 100 * target);
    if (result->reached_target)
        cvy_print(console, "  target:      reached after %s\n",
                  cvy_duration_text(result->seconds_to_target).text);
    if (result->resumed_from_step > 0)
        cvy_print(console, "  resumed:     from step %" PRId64 "\n", result->resumed_from_step);
    if (result->skipped_steps > 0 || result->skipped_images > 0)
        cvy_print(console, "  skipped:     %" PRId64 " bad images, %" PRId64 " steps that were not finite\n",
                  result->skipped_images, result->skipped_steps);
    const char *out = convoy_options_text(call->options, "out");
    if (out && !stopped)
        cvy_print(console, "  weights:     %s/model.safetensors\n", out);
}

static convoy_status run_train(Invocation *call, convoy_error *err) {
    /* A run that resumes finds its data among its saved settings. */
    if (!convoy_options_text(call->options, "data") && !convoy_options_flag(call->options, "resume"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "train needs --data PATH, such as a folder with a folder of images for each class");
    CVY_TRY(cvy_invocation_join(call, err));
    if (convoy_options_text(call->options, "out"))
        cvy_signals_catch();
    convoy_trainer *trainer;
    CVY_TRY(cvy_invocation_trainer(call, CONVOY_TASK_TRAIN, &trainer, err));
    if (!convoy_options_text(call->options, "out") && call->console.rank == 0)
        cvy_warn(&call->console, "without --out DIR, the trained weights are not saved");

    const convoy_trainer_info *info = convoy_trainer_describe(trainer);
    TrainDisplay display = {
        cvy_progress_start(&call->console, "step", info->resumed_from_step, info->total_steps)};
    convoy_callbacks callbacks = {show_progress, should_stop, &display};
    convoy_train_result result;
    convoy_status status = convoy_trainer_train(trainer, &callbacks, &result, err);
    cvy_progress_end(&display.steps);
    if (status == CONVOY_OK || status == CONVOY_STOPPED) {
        const convoy_options *options = convoy_trainer_options(trainer);
        print_result(call, options, &result, status == CONVOY_STOPPED);
        record_result(&call->result, &result, status == CONVOY_STOPPED);
        if (convoy_options_text(options, "target-top1"))
            cvy_json_put_bool(&call->result, "reached_target", result.reached_target);
        if (convoy_options_text(options, "patience"))
            cvy_json_put_bool(&call->result, "stopped_early",
                              status == CONVOY_OK && !result.reached_target &&
                                  result.steps < info->total_steps);
        convoy_evaluation_details details;
        if (convoy_trainer_evaluation_details(trainer, 0, &details, NULL) == CONVOY_OK) {
            cvy_json_put_number(&call->result, "balanced_accuracy", details.balanced_accuracy);
            cvy_json_put_number(&call->result, "macro_f1", details.macro_f1);
        }
        cvy_record_job(&call->result, trainer, CONVOY_TASK_TRAIN, call->cluster);
    }
    convoy_trainer_destroy(trainer);
    return status;
}

const Command cvy_command_train = {
    .name = "train",
    .summary = "Train a model on --data, and write it into --out",
    .details =
        "Ctrl-C, SIGTERM, SIGHUP, SIGUSR1 and SIGUSR2 save a checkpoint and exit with status 75. The same\n"
        "command with --resume continues from there.",
    .example = "convoy train --model resnet18 --data photos --val-split 0.2 --epochs 10 --out run",
    .tasks = CONVOY_TASK_TRAIN,
    .run = run_train,
};
