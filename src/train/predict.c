/* The likeliest classes of image files. Rank 0 reads them all; other ranks only keep it company. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "comm/ranks.h"
#include "train/scores.h"
#include "train/trainer.h"

typedef struct {
    convoy_dataset *files;
    convoy_loader *loader;
    int count; /* of guesses for each file */
    int *classes;
    convoy_guess *guesses;
    int64_t reported;
    convoy_prediction_callback *report;
    void *user;
} Prediction;

static void report_next(Prediction *prediction, int count, const char *problem) {
    char name[PATH_MAX];
    convoy_dataset_name(prediction->files, prediction->reported++, name, sizeof name);
    prediction->report(prediction->user, name, prediction->guesses, count, problem);
}

/* The loader leaves bad files out, so they are the gaps before a good one. */
static void report_failures_before(Prediction *prediction, int64_t sample) {
    while (prediction->reported < sample) {
        const char *problem = convoy_dataset_failure(prediction->files, prediction->reported);
        report_next(prediction, 0, problem ? problem : "it could not be read");
    }
}

static void report_batch(const convoy_trainer *trainer, Prediction *prediction, const convoy_batch *batch) {
    int classes = trainer->job.layout.classes;
    for (int64_t row = 0; row < batch->valid; row++) {
        report_failures_before(prediction, batch->samples[row]);
        const float *scores = trainer->scores + row * classes;
        double log_sum = cvy_scores_log_sum(scores, classes);
        cvy_scores_top(scores, classes, prediction->count, prediction->classes);
        for (int i = 0; i < prediction->count; i++) {
            int index = prediction->classes[i];
            prediction->guesses[i] = (convoy_guess){index, convoy_trainer_class_name(trainer, index),
                                                    exp(scores[index] - log_sum)};
        }
        report_next(prediction, prediction->count, NULL);
    }
}

static convoy_status open_files(const convoy_trainer *trainer, const char *const *paths, int path_count,
                                Prediction *prediction, convoy_error *err) {
    if (prediction->count < 1 || path_count < 1 || !prediction->report)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "name at least one image, and ask for at least one class");
    if (trainer->info.input_is_float)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "files give uint8 pixels; set `input-type=uint8`");
    prediction->classes = calloc((size_t)prediction->count, sizeof *prediction->classes);
    prediction->guesses = calloc((size_t)prediction->count, sizeof *prediction->guesses);
    if (!prediction->classes || !prediction->guesses)
        return CVY_OUT_OF_MEMORY(err);
    CVY_TRY(convoy_dataset_from_files(paths, path_count, &trainer->job.logger, &prediction->files, err));
    convoy_loader_options options = cvy_loader_options(&trainer->job);
    return convoy_loader_create_with(prediction->files, &options, trainer->config->interpolation,
                                     &prediction->loader, err);
}

static convoy_status predict_all(convoy_trainer *trainer, Prediction *prediction, convoy_error *err) {
    int64_t files = prediction->loader ? convoy_dataset_describe(prediction->files).count : 0;
    int64_t batches = files ? cvy_ceil_div(files, trainer->info.feed_images) : 0;
    CVY_TRY(cvy_world_broadcast(trainer->world, &batches, sizeof batches, 0, err));
    for (int64_t i = 0; i < batches; i++) {
        convoy_batch batch = {0};
        if (prediction->loader)
            CVY_TRY(cvy_ranks_fail_alone(trainer->world, convoy_loader_next(prediction->loader, &batch, err),
                                         err));
        CVY_TRY(cvy_trainer_score_batch(trainer, batch.images, err));
        if (prediction->loader)
            report_batch(trainer, prediction, &batch);
    }
    report_failures_before(prediction, files);
    return CONVOY_OK;
}

convoy_status convoy_trainer_predict(convoy_trainer *trainer, const char *const *paths, int path_count,
                                     int top, convoy_prediction_callback *report, void *user,
                                     convoy_error *err) {
    Prediction prediction = {
        .count = (int)cvy_min(top, trainer->job.layout.classes), .report = report, .user = user};
    convoy_status status =
        trainer->rank == 0 ? open_files(trainer, paths, path_count, &prediction, err) : CONVOY_OK;
    status = cvy_ranks_share_status(trainer->world, status, err);
    if (status == CONVOY_OK)
        status = predict_all(trainer, &prediction, err);
    convoy_loader_destroy(prediction.loader);
    convoy_dataset_destroy(prediction.files);
    free(prediction.classes);
    free(prediction.guesses);
    return status;
}
