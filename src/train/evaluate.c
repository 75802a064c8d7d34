/* Scoring: single batches, and a whole data set divided among the replicas. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "comm/ranks.h"
#include "train/unread.h"

convoy_status cvy_trainer_score_batch(convoy_trainer *trainer, const void *images, convoy_error *err) {
    size_t rows = (size_t)trainer->info.feed_images;
    if (!trainer->job.request.evaluates)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a trainer for a bench cannot score; create one to train");
    if (trainer->is_stepping)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a step is running; finish it before scoring");
    if (!trainer->scores)
        trainer->scores = calloc(rows * (size_t)trainer->job.layout.classes + 1, sizeof *trainer->scores);
    if (!trainer->scores)
        return CVY_OUT_OF_MEMORY(err);
    CVY_TRY(cvy_trainer_show_average(trainer, true, err));
    trainer->supply.was_fed = trainer->supply.batch_is_fed = false;
    if (images)
        CVY_TRY(cvy_engine_feed_idle(trainer->engine, images, err));
    return cvy_engine_evaluate(trainer->engine, trainer->scores, err);
}

convoy_status convoy_trainer_score(convoy_trainer *trainer, const void *images, int64_t count, float *scores,
                                   convoy_error *err) {
    int64_t rows = trainer->info.feed_images, classes = trainer->job.layout.classes;
    int64_t image_bytes = cvy_job_image_bytes(&trainer->job);
    char *padded = NULL;
    convoy_status status = CONVOY_OK;
    if (count < 0 || (count && (!rows || !images || !scores)))
        status = CVY_FAIL(err, CONVOY_ERROR_USAGE,
                          "scoring needs images, room for their scores, and a rank that takes input");
    else if (count && count % rows && !(padded = calloc((size_t)rows, (size_t)image_bytes)))
        status = CVY_OUT_OF_MEMORY(err);
    int64_t negated_rounds = rows && count > 0 ? -cvy_ceil_div(count, rows) : 0;
    status = cvy_ranks_share_status(trainer->world, status, err);
    if (status == CONVOY_OK)
        status = cvy_ranks_least(trainer->world, &negated_rounds, err);
    for (int64_t round = 0; status == CONVOY_OK && round < -negated_rounds; round++) {
        int64_t first = round * rows, valid = cvy_max(0, cvy_min(rows, count - first));
        const char *batch = valid ? (const char *)images + first * image_bytes : NULL;
        if (batch && padded && valid < rows)
            batch = memcpy(padded, batch, (size_t)(valid * image_bytes));
        status = cvy_trainer_score_batch(trainer, batch, err);
        if (status == CONVOY_OK && valid && scores)
            memcpy(scores + first * classes, trainer->scores, (size_t)(valid * classes) * sizeof *scores);
    }
    free(padded);
    return status;
}

static convoy_status score_all(convoy_trainer *trainer, convoy_loader *loader, convoy_error *err) {
    const convoy_callbacks *callbacks = trainer->callbacks;
    int64_t start_ns = cvy_now_ns(), global_batch = trainer->job.layout.global_batch;
    convoy_progress progress = {.event = CONVOY_EVENT_EVALUATING, .total = trainer->info.validation_images};
    while (progress.done < progress.total) {
        int64_t stops = cvy_trainer_should_stop(trainer);
        CVY_TRY(cvy_ranks_sum(trainer->world, &stops, 1, err));
        if (stops)
            return CVY_FAIL(err, CONVOY_STOPPED, "stopped after scoring %" PRId64 " of %" PRId64 " images",
                            progress.done, progress.total);
        convoy_batch batch = {0};
        if (loader)
            CVY_TRY(cvy_ranks_fail_alone(trainer->world, convoy_loader_next(loader, &batch, err), err));
        CVY_TRY(cvy_trainer_score_batch(trainer, batch.images, err));
        cvy_tally_add(&trainer->tally, &batch, trainer->scores);
        progress.done = cvy_min(progress.done + global_batch, progress.total);
        progress.seconds = cvy_seconds_since(start_ns);
        progress.images_per_second = (double)progress.done / progress.seconds;
        if (callbacks && callbacks->progress)
            callbacks->progress(callbacks->user, &progress);
    }
    return CONVOY_OK;
}

convoy_status convoy_trainer_evaluate(convoy_trainer *trainer, const convoy_callbacks *callbacks,
                                      convoy_evaluation *result, convoy_error *err) {
    if (!trainer->inputs.validation)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is no validation set; give `val` or `val-split`");
    int64_t start_ns = cvy_now_ns();
    CVY_TRY(cvy_ranks_fail_alone(trainer->world,
                                 cvy_tally_begin(&trainer->tally, trainer->job.layout.classes, err), err));
    convoy_loader *loader = NULL;
    if (trainer->info.feed_images) {
        convoy_loader_options options = cvy_supply_loader_options(trainer);
        convoy_status status = convoy_loader_create_with(trainer->inputs.validation, &options,
                                                         trainer->config->interpolation, &loader, err);
        CVY_TRY(cvy_ranks_fail_alone(trainer->world, status, err));
    }
    const convoy_callbacks *outer = trainer->callbacks;
    trainer->callbacks = callbacks;
    convoy_status status = score_all(trainer, loader, err);
    trainer->callbacks = outer;
    convoy_loader_destroy(loader);
    CVY_TRY(status);
    CVY_TRY(cvy_tally_finish(&trainer->tally, trainer->world, result, err));
    result->seconds = cvy_seconds_since(start_ns);
    if (result->images == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "none of the %" PRId64 " images to score is usable; `convoy data check` says why",
                        trainer->info.validation_images);
    int64_t unread; /* a training run says so once, at its end */
    return trainer->job.task == CONVOY_TASK_EVAL
               ? cvy_unread_count(trainer, trainer->inputs.validation, &unread, err)
               : CONVOY_OK;
}

convoy_status convoy_trainer_evaluation_details(convoy_trainer *trainer, int mistakes,
                                                convoy_evaluation_details *details, convoy_error *err) {
    if (!trainer->tally.details.classes)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "nothing has been evaluated; call convoy_trainer_evaluate first");
    CVY_TRY(cvy_tally_show_mistakes(&trainer->tally, trainer->inputs.validation,
                                    cvy_loader_options(&trainer->job).transform, mistakes, err));
    *details = trainer->tally.details;
    details->mistake_count = (int)cvy_max(0, cvy_min(details->mistake_count, mistakes));
    return CONVOY_OK;
}
