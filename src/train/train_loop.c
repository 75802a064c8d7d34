/* A whole training run: steps, validation, metrics and checkpoints. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "comm/ranks.h"
#include "train/unread.h"

/* Without --checkpoint-every: after an epoch, unless saving would take more than a tenth of the time, and in
 * a long epoch every ten minutes. The clock is rank 0's, so it is consulted only now and then. */
enum { RUNNING_PER_SAVING = 10, SECONDS_BETWEEN_CHECKPOINTS = 600, STEPS_BETWEEN_CLOCK_CHECKS = 20 };

typedef struct {
    convoy_trainer *trainer;
    RunState *state;
    RunState initial; /* as this call found it */
    bool has_out;
    int64_t start_ns, saved_ns, saving_ns;
    bool is_saved;     /* the checkpoint holds the present state */
    bool input_failed; /* on some rank, between two steps, so that the run can still be saved */
    int64_t known_failures;
    convoy_progress progress;
} Run;

static double ratio(double amount, double divisor) {
    return divisor > 0 ? amount / divisor : 0;
}

static int64_t current_epoch(const Run *run) {
    return cvy_max(1, cvy_ceil_div(run->state->data_step, run->trainer->info.steps_per_epoch));
}

static void update_clock(Run *run) {
    run->state->seconds = run->initial.seconds + cvy_seconds_since(run->start_ns);
}

static void notify(Run *run, convoy_event event) {
    const RunState *state = run->state;
    convoy_progress *progress = &run->progress;
    progress->event = event;
    progress->done = state->step;
    progress->epoch = current_epoch(run);
    progress->seconds = cvy_seconds_since(run->start_ns);
    progress->images_per_second =
        ratio((double)(state->images - run->initial.images), state->step_seconds - run->initial.step_seconds);
    progress->epoch_loss = ratio(state->epoch_loss_sum, (double)state->epoch_images);
    progress->epoch_top1 = ratio((double)state->epoch_correct, (double)state->epoch_images);
    const convoy_callbacks *callbacks = run->trainer->callbacks;
    if (callbacks && callbacks->progress)
        callbacks->progress(callbacks->user, progress);
}

static convoy_status record(Run *run, const char *event, const Metric *metrics, int count,
                            convoy_error *err) {
    RunFolder *folder = &run->trainer->folder;
    convoy_status status = folder->path
                               ? cvy_run_folder_record(folder, event, run->state->step, current_epoch(run),
                                                       metrics, count, &run->state->metrics_bytes, err)
                               : CONVOY_OK;
    return cvy_ranks_fail_alone(run->trainer->world, status, err);
}

static convoy_status count_skipped_images(Run *run, convoy_error *err) {
    const Inputs *inputs = &run->trainer->inputs;
    int64_t count;
    CVY_TRY(cvy_unread_count(run->trainer, inputs->validation, &count, err));
    CVY_TRY(cvy_unread_count(run->trainer, inputs->training, &count, err));
    run->state->skipped_images = cvy_max(run->state->skipped_images, count);
    return CONVOY_OK;
}

/* Takes a status that all ranks share. */
static convoy_status note_input(Run *run, convoy_status status) {
    run->input_failed = status != CONVOY_OK && status != CONVOY_STOPPED &&
                        cvy_world_check(run->trainer->world, NULL) == CONVOY_OK && run->has_out;
    return status;
}

static convoy_status save(Run *run, convoy_error *err) {
    if (!run->has_out || run->is_saved)
        return CONVOY_OK;
    int64_t start_ns = cvy_now_ns();
    update_clock(run);
    CVY_TRY(cvy_trainer_checkpoint(run->trainer, err));
    run->saved_ns = cvy_now_ns();
    run->saving_ns = run->saved_ns - start_ns;
    run->is_saved = true;
    notify(run, CONVOY_EVENT_CHECKPOINT);
    return CONVOY_OK;
}

/* Such a run must not replace its last good checkpoint. */
static bool may_be_diverging(const Run *run) {
    return run->state->failed_steps > 0;
}

static convoy_status save_if_due(Run *run, bool ends_epoch, convoy_error *err) {
    int64_t step = run->state->step, every = run->trainer->config->checkpoint_every;
    bool is_due = every && step % every == 0;
    if (!every && (ends_epoch || step % STEPS_BETWEEN_CLOCK_CHECKS == 0)) {
        int64_t unsaved_ns = cvy_now_ns() - run->saved_ns;
        is_due = unsaved_ns >= RUNNING_PER_SAVING * run->saving_ns &&
                 (ends_epoch || (double)unsaved_ns * 1e-9 >= SECONDS_BETWEEN_CHECKPOINTS);
        CVY_TRY(cvy_world_broadcast(run->trainer->world, &is_due, sizeof is_due, 0, err));
    }
    return is_due && !may_be_diverging(run) ? save(run, err) : CONVOY_OK;
}

static convoy_status take_step(Run *run, convoy_error *err) {
    convoy_trainer *trainer = run->trainer;
    RunState *state = run->state;
    convoy_step *step = &run->progress.step;
    if (cvy_trainer_should_stop(trainer))
        convoy_trainer_request_stop(trainer);
    bool begins_epoch = state->data_step % trainer->info.steps_per_epoch == 0;
    int64_t start_ns = cvy_now_ns();
    if (run->has_out) {
        convoy_status status = cvy_supply_deliver(trainer, err);
        trainer->measured.input_ns += cvy_now_ns() - start_ns;
        CVY_TRY(note_input(run, cvy_ranks_share_status(trainer->world, status, err)));
    }
    CVY_TRY(convoy_trainer_step(trainer, step, err));
    double seconds = cvy_seconds_since(start_ns), batch = (double)state->global_batch;
    state->step_seconds += seconds;
    run->is_saved = false;
    if (begins_epoch) {
        state->epoch_images = state->epoch_correct = 0;
        state->epoch_loss_sum = 0;
    }
    if (isfinite(step->loss)) {
        state->epoch_images += state->global_batch;
        state->epoch_correct += step->correct;
        state->epoch_loss_sum += step->loss * batch;
    }
    Metric metrics[] = {{"loss", step->loss},
                        {"top1", (double)step->correct / batch},
                        {"lr", step->rate},
                        {"gradient_norm", step->gradient_norm},
                        {"images_per_second", batch / seconds},
                        {"loss_scale", step->loss_scale},
                        {"skipped", step->skipped}};
    CVY_TRY(record(run, "train", metrics, CVY_COUNT_OF(metrics), err));
    notify(run, CONVOY_EVENT_STEP);
    return CONVOY_OK;
}

static convoy_status validate(Run *run, convoy_evaluation *scored, convoy_error *err) {
    RunState *state = run->state;
    CVY_TRY(convoy_trainer_evaluate(run->trainer, run->trainer->callbacks, scored, err));
    update_clock(run);
    state->top1 = scored->top1;
    state->top5 = scored->top5;
    state->validation_loss = scored->loss;
    run->progress.validation = scored;
    run->progress.is_best = !state->best_epoch || scored->top1 > state->best_top1;
    if (run->progress.is_best) {
        state->best_top1 = scored->top1;
        state->best_epoch = current_epoch(run);
        state->seconds_to_best = state->seconds;
        if (run->has_out)
            CVY_TRY(cvy_trainer_export(run->trainer, BEST_MODEL_FILE, err));
    }
    Metric metrics[] = {{"loss", scored->loss},
                        {"top1", scored->top1},
                        {"top5", scored->top5},
                        {"balanced_accuracy", run->trainer->tally.details.balanced_accuracy},
                        {"macro_f1", run->trainer->tally.details.macro_f1}};
    return record(run, "validation", metrics, CVY_COUNT_OF(metrics), err);
}

static convoy_status close_epoch(Run *run, convoy_error *err) {
    RunState *state = run->state;
    convoy_evaluation scored;
    convoy_status status = run->trainer->inputs.validation ? validate(run, &scored, err) : CONVOY_OK;
    update_clock(run);
    Metric metrics[] = {{"loss", ratio(state->epoch_loss_sum, (double)state->epoch_images)},
                        {"top1", ratio((double)state->epoch_correct, (double)state->epoch_images)},
                        {"seconds", state->seconds}};
    if (status == CONVOY_OK)
        status = record(run, "epoch", metrics, CVY_COUNT_OF(metrics), err);
    if (status == CONVOY_OK) {
        state->closed_step = state->step;
        run->is_saved = false;
        notify(run, CONVOY_EVENT_EPOCH);
    }
    run->progress.validation = NULL;
    run->progress.is_best = false;
    return status;
}

static bool has_reached_target(const convoy_trainer *trainer) {
    return trainer->state.best_epoch && trainer->state.best_top1 >= trainer->config->target_top1;
}

static bool has_lost_patience(const convoy_trainer *trainer) {
    const RunState *state = &trainer->state;
    int64_t whole_epochs = state->data_step / trainer->info.steps_per_epoch;
    return trainer->config->patience && state->best_epoch && state->closed_step == state->step &&
           whole_epochs - state->best_epoch >= trainer->config->patience;
}

static bool is_finished(const convoy_trainer *trainer) {
    return cvy_trainer_steps_left(trainer) == 0 || has_reached_target(trainer) || has_lost_patience(trainer);
}

/* An epoch is closed at the top of the loop, so that a resume takes up a validation that a stop cut short. */
static convoy_status run_steps(Run *run, convoy_error *err) {
    convoy_trainer *trainer = run->trainer;
    const RunState *state = run->state;
    for (;;) {
        bool ends_epoch = state->data_step % trainer->info.steps_per_epoch == 0 || is_finished(trainer);
        if (ends_epoch || state->step % STEPS_BETWEEN_CLOCK_CHECKS == 0)
            CVY_TRY(note_input(run, cvy_unread_check_classes(trainer, &run->known_failures, err)));
        if (ends_epoch && state->closed_step != state->step)
            CVY_TRY(close_epoch(run, err));
        if (is_finished(trainer))
            return CONVOY_OK;
        CVY_TRY(save_if_due(run, ends_epoch, err));
        CVY_TRY(take_step(run, err));
        if (run->progress.step.stop && !is_finished(trainer))
            return CONVOY_STOPPED;
    }
}

static convoy_status begin(Run *run, convoy_error *err) {
    convoy_trainer *trainer = run->trainer;
    char *settings = NULL;
    convoy_status status = CONVOY_OK;
    if (trainer->folder.path) {
        status =
            cvy_settings_format(trainer->job.options, CONVOY_TASK_TRAIN, OPTION_NOT_SAVED, &settings, err);
        if (status == CONVOY_OK)
            status = cvy_run_folder_begin(&trainer->folder, settings, run->state->step,
                                          run->state->metrics_bytes, err);
    }
    free(settings);
    return cvy_ranks_share_status(trainer->world, status, err);
}

static convoy_status run_to_end(Run *run, convoy_error *err) {
    convoy_trainer *trainer = run->trainer;
    if (is_finished(trainer) && run->state->closed_step == run->state->step)
        cvy_log(&trainer->job.notes, CONVOY_LOG_INFO, "the run is already finished");
    else
        CVY_TRY(begin(run, err));
    convoy_status status = run_steps(run, err);
    if (run->input_failed && !run->is_saved && !may_be_diverging(run)) {
        convoy_error cause = err ? *err : (convoy_error){0};
        CVY_TRY(count_skipped_images(run, err));
        CVY_TRY(save(run, err));
        return CVY_FAIL(err, status, "%s. The run is saved after step %" PRId64 "; add `resume` to continue",
                        cause.message, run->state->step);
    }
    if (status != CONVOY_OK && status != CONVOY_STOPPED)
        return status;
    if (status == CONVOY_STOPPED && run->has_out && may_be_diverging(run))
        return CVY_FAIL(err, status,
                        "stopped after step %" PRId64
                        " without saving, since the run may have diverged; add `resume` "
                        "to continue from the last checkpoint",
                        run->state->step);
    CVY_TRY(count_skipped_images(run, err));
    if (!run->is_saved)
        update_clock(run);
    CVY_TRY(save(run, err));
    if (status == CONVOY_OK && run->has_out)
        CVY_TRY(cvy_trainer_export(trainer, MODEL_FILE, err));
    CVY_TRY(convoy_trainer_write_trace(trainer, err));
    if (status == CONVOY_STOPPED)
        return CVY_FAIL(err, status, "stopped after step %" PRId64 "%s", run->state->step,
                        run->has_out ? "; add `resume` to continue" : "");
    const RunState *state = run->state;
    if (has_lost_patience(trainer) && cvy_trainer_steps_left(trainer) > 0)
        cvy_log(&trainer->job.notes, CONVOY_LOG_INFO,
                "stopped early: no epoch has beaten epoch %" PRId64 ", and `patience` is %" PRId64,
                state->best_epoch, trainer->config->patience);
    if (state->best_top1 < trainer->config->target_top1)
        cvy_log(&trainer->job.notes, CONVOY_LOG_WARNING,
                "the target was missed: the best top-1 is %.2f%%, and `target-top1` asks for %.2f%%",
                100 * state->best_top1, 100 * trainer->config->target_top1);
    return CONVOY_OK;
}

convoy_status convoy_trainer_train(convoy_trainer *trainer, const convoy_callbacks *callbacks,
                                   convoy_train_result *result, convoy_error *err) {
    if (trainer->job.task != CONVOY_TASK_TRAIN || !trainer->supply.is_automatic)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is nothing to train on; give `data`");
    const RunState *state = &trainer->state;
    int64_t steps_per_epoch = trainer->info.steps_per_epoch;
    Run run = {.trainer = trainer,
               .state = &trainer->state,
               .initial = *state,
               .has_out = trainer->config->out,
               .start_ns = cvy_now_ns(),
               .saved_ns = cvy_now_ns(),
               .is_saved = state->step == trainer->info.resumed_from_step,
               .progress.total = trainer->info.total_steps,
               .progress.epochs =
                   cvy_ceil_div(state->data_step + cvy_trainer_steps_left(trainer), steps_per_epoch)};
    trainer->callbacks = callbacks;
    convoy_status status = run_to_end(&run, err);
    trainer->callbacks = NULL;
    if (result)
        *result = (convoy_train_result){
            .steps = state->step,
            .images = state->images,
            .resumed_from_step = trainer->info.resumed_from_step,
            .skipped_steps = state->skipped_steps,
            .skipped_images = state->skipped_images,
            .epochs = (double)state->data_step / (double)steps_per_epoch,
            .seconds = state->seconds,
            .images_per_second = ratio((double)state->images, state->step_seconds),
            .loss = state->loss,
            .train_top1 = ratio((double)state->epoch_correct, (double)state->epoch_images),
            .validated = state->best_epoch > 0,
            .top1 = state->top1,
            .top5 = state->top5,
            .validation_loss = state->validation_loss,
            .best_top1 = state->best_top1,
            .best_epoch = state->best_epoch,
            .reached_target = has_reached_target(trainer),
            .seconds_to_target = has_reached_target(trainer) ? state->seconds_to_best : 0,
        };
    return status;
}
