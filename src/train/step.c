/* One training step: its batch, its rate and its loss scale. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "comm/ranks.h"
#include "train/rate_schedule.h"
#include "train/trainer.h"
#include "weights/tensors.h"

enum { MOST_FAILED_STEPS = 10 };
static const double LEAST_LOSS_SCALE = 0x1p-14, MOST_LOSS_SCALE = 0x1p100;

int64_t cvy_trainer_steps_left(const convoy_trainer *trainer) {
    const RunState *state = &trainer->state;
    return cvy_max(0, cvy_min(trainer->length.step_limit - state->step,
                              trainer->length.data_step_limit - state->data_step));
}

static convoy_status feed_mixed(convoy_trainer *trainer, const void *images, const int32_t *labels,
                                convoy_error *err) {
    const Config *config = trainer->config;
    MixedBatch *mixed = &trainer->supply.mixed;
    size_t rows = (size_t)trainer->info.feed_images;
    if (!mixed->images)
        *mixed = (MixedBatch){calloc(rows, (size_t)cvy_job_image_bytes(&trainer->job)),
                              calloc(rows, sizeof(int32_t)), calloc(rows, sizeof(int32_t)),
                              calloc(rows, sizeof(float))};
    if (!mixed->images || !mixed->labels || !mixed->other_labels || !mixed->other_shares)
        return CVY_OUT_OF_MEMORY(err);
    MixingRule rule = {config->mixup,      config->cutmix, (uint64_t)config->seed,
                       config->image_size, config->batch,  trainer->info.input_is_float};
    cvy_mix_batch(&rule, trainer->state.step + trainer->is_stepping,
                  (int64_t)cvy_engine_first_replica(trainer->engine) * config->batch, (int64_t)rows, images,
                  labels, mixed);
    CVY_TRY(cvy_engine_feed(trainer->engine, mixed->images, mixed->labels, err));
    CVY_TRY(cvy_engine_feed_samples(trainer->engine, SAMPLE_OTHER_LABEL, mixed->other_labels, err));
    return cvy_engine_feed_samples(trainer->engine, SAMPLE_OTHER_SHARE, mixed->other_shares, err);
}

convoy_status convoy_trainer_feed(convoy_trainer *trainer, const void *images, const int32_t *labels,
                                  int64_t count, convoy_error *err) {
    int classes = trainer->job.layout.classes;
    if (count != trainer->info.feed_images)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "a batch of %" PRId64 " images was fed, but this process takes %d", count,
                        trainer->info.feed_images);
    if (count == 0)
        return CONVOY_OK;
    if (!images || !labels)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a batch needs both images and labels");
    for (int64_t i = 0; i < count; i++)
        if (labels[i] < 0 || labels[i] >= classes)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "image %" PRId64 " of the batch has label %d, outside 0 to %d; check `classes`",
                            i, labels[i], classes - 1);
    trainer->supply.was_fed = true;
    if (trainer->job.request.mixes_samples)
        return feed_mixed(trainer, images, labels, err);
    trainer->supply.label_weight_sum = 0;
    for (int64_t i = 0; trainer->job.class_weights && i < count; i++)
        trainer->supply.label_weight_sum += trainer->job.class_weights[labels[i]];
    return cvy_engine_feed(trainer->engine, images, labels, err);
}

static convoy_status fill_average(convoy_trainer *trainer, bool swaps, convoy_error *err) {
    LiveModel live = {trainer->job.model, trainer->engine, trainer->world};
    return trainer->job.request.average_momentum > 0 ? cvy_tensors_fill_average(&live, swaps, err)
                                                     : CONVOY_OK;
}

static int64_t update_count(const convoy_trainer *trainer) {
    return trainer->state.step - trainer->state.skipped_steps;
}

convoy_status cvy_trainer_show_average(convoy_trainer *trainer, bool shows, convoy_error *err) {
    if (shows == trainer->shows_average || update_count(trainer) == 0)
        return CONVOY_OK;
    trainer->shows_average = shows;
    return fill_average(trainer, true, err);
}

void convoy_trainer_request_stop(convoy_trainer *trainer) {
    trainer->requests_stop = true;
}

/* A caller who feeds the batches may go on after the rate has fallen to nothing. */
static void warn_of_spent_schedule(const convoy_trainer *trainer) {
    const Config *config = trainer->config;
    int64_t end = config->epochs ? trainer->length.data_step_limit : trainer->length.step_limit;
    if (trainer->job.task == CONVOY_TASK_TRAIN && trainer->state.data_step == end &&
        trainer->rate < config->lr / 1000)
        cvy_log(&trainer->job.notes, CONVOY_LOG_WARNING,
                "the learning rate's schedule has ended after %" PRId64
                " steps, at %g; raise `epochs` or `steps`",
                end, trainer->rate);
}

convoy_status convoy_trainer_start_step(convoy_trainer *trainer, convoy_error *err) {
    const RunState *state = &trainer->state;
    if (!cvy_job_trains(&trainer->job))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "this trainer only scores; create one to train or bench");
    if (trainer->is_stepping)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a step is running; finish it first");
    if (trainer->info.feed_images && !trainer->supply.was_fed)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is no batch to train on; feed one, or give `data`");
    const Config *config = trainer->config;
    trainer->rate = cvy_rate_at(config, &trainer->length, config->epochs ? state->data_step : state->step);
    StepControl control = {.rate = (float)trainer->rate,
                           .loss_scale = (float)state->loss_scale,
                           .update_number = update_count(trainer) + 1,
                           .requests_stop = trainer->requests_stop,
                           .seed = (uint64_t)convoy_options_integer(trainer->job.options, "seed"),
                           .step = state->step,
                           .head_rate_factor = (float)trainer->config->head_lr_factor};
    /* PyTorch divides by the labels' weights, but by the number of images where targets are mixed. */
    if (trainer->job.class_weights && !trainer->job.request.mixes_samples) {
        control.loss_divisor = trainer->supply.label_weight_sum;
        CVY_TRY(cvy_world_sum(trainer->world, &control.loss_divisor, 1, err));
    }
    CVY_TRY(cvy_trainer_show_average(trainer, false, err));
    warn_of_spent_schedule(trainer);
    trainer->requests_stop = false;
    trainer->is_stepping = true;
    cvy_engine_start_step(trainer->engine, &control);
    return CONVOY_OK;
}

/* Every rank sees the same outcome, so all keep the same scale without a word. */
static void adjust_loss_scale(convoy_trainer *trainer, const StepOutcome *outcome) {
    const JobSetup *job = &trainer->job;
    RunState *state = &trainer->state;
    bool is_dynamic = job->request.dtype == DTYPE_F16 && !job->config.static_loss_scale;
    if (!outcome->skipped) {
        state->failed_steps = 0;
        if (is_dynamic && ++state->clean_steps >= job->config.loss_scale_interval) {
            state->loss_scale = fmin(2 * state->loss_scale, MOST_LOSS_SCALE);
            state->clean_steps = 0;
        }
        return;
    }
    state->skipped_steps++;
    state->clean_steps = 0;
    bool can_lower = is_dynamic && state->loss_scale > LEAST_LOSS_SCALE;
    if (can_lower)
        state->loss_scale /= 2;
    /* The scale touches only gradients, so a loss that is not finite has another cause. */
    if (!(can_lower && isfinite(outcome->loss)) && state->failed_steps++ == 0)
        cvy_log(&job->notes, CONVOY_LOG_WARNING, "step %" PRId64 " was skipped: its %s is NaN or infinite",
                state->step, isfinite(outcome->loss) ? "gradient" : "loss");
}

/* A short run must not pass for a good one just because it ends before the limit. */
static convoy_status check_divergence(const convoy_trainer *trainer, convoy_error *err) {
    const RunState *state = &trainer->state;
    bool is_last = trainer->job.task == CONVOY_TASK_TRAIN && trainer->supply.is_automatic &&
                   cvy_trainer_steps_left(trainer) == 0;
    if (state->failed_steps < (is_last ? cvy_min(2, state->step) : MOST_FAILED_STEPS))
        return CONVOY_OK;
    return CVY_FAIL(
        err, CONVOY_ERROR_NUMERIC,
        "training has diverged: the loss or its gradient has been NaN or infinite from step %" PRId64
        " to step %" PRId64 "; lower `lr`%s, or add `warmup-epochs` or `clip-norm`",
        state->step - state->failed_steps + 1, state->step, state->loss_scale > 1 ? " or `loss-scale`" : "");
}

convoy_status convoy_trainer_finish_step(convoy_trainer *trainer, convoy_step *step, convoy_error *err) {
    RunState *state = &trainer->state;
    if (!trainer->is_stepping)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "no step is running; start one first");
    trainer->is_stepping = false;
    StepOutcome outcome;
    CVY_TRY(cvy_engine_finish_step(trainer->engine, &outcome, err));
    trainer->measured.end_ns = cvy_now_ns();
    trainer->measured.steps++;
    trainer->measured.skipped_steps += outcome.skipped;
    state->step++;
    state->data_step++;
    state->images += state->global_batch;
    state->loss = outcome.loss;
    if (step)
        *step = (convoy_step){.number = state->step,
                              .loss = outcome.loss,
                              .correct = outcome.correct,
                              .rate = trainer->rate,
                              .gradient_norm = outcome.gradient_norm,
                              .loss_scale = state->loss_scale,
                              .skipped = outcome.skipped,
                              .stop = outcome.stop};
    adjust_loss_scale(trainer, &outcome);
    if (!outcome.skipped && update_count(trainer) == 1) /* where PyTorch's AveragedModel starts */
        CVY_TRY(fill_average(trainer, false, err));
    return check_divergence(trainer, err);
}

static int64_t busy_ns(const convoy_trainer *trainer) {
    EngineTimes times = cvy_engine_times(trainer->engine);
    return times.compute_ns + times.communication_ns;
}

convoy_status convoy_trainer_step(convoy_trainer *trainer, convoy_step *step, convoy_error *err) {
    Supply *supply = &trainer->supply;
    int64_t start_ns = cvy_now_ns();
    convoy_status status = cvy_supply_deliver(trainer, err);
    CVY_TRY(cvy_ranks_fail_alone(trainer->world, status, err));
    trainer->measured.input_ns += cvy_now_ns() - start_ns;
    int64_t busy_before_ns = busy_ns(trainer);
    CVY_TRY(convoy_trainer_start_step(trainer, err));
    supply->has_batch = false;

    /* A producer may send no more batches than there are steps, so the last step asks for none. */
    start_ns = cvy_now_ns();
    if (cvy_trainer_steps_left(trainer) > 1) {
        convoy_error failure;
        if (cvy_supply_deliver(trainer, &failure) != CONVOY_OK)
            supply->failure = failure;
    }
    int64_t fetch_ns = cvy_now_ns() - start_ns;
    CVY_TRY(convoy_trainer_finish_step(trainer, step, err));
    trainer->measured.input_ns += cvy_max(0, fetch_ns - (busy_ns(trainer) - busy_before_ns));
    return CONVOY_OK;
}
