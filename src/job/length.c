#include "job/length.h"

#include <inttypes.h>

#include "base/sizes.h"

enum { USUAL_EPOCHS = 10, GUESSED_EPOCH_STEPS = 100 };

/* The usual epoch of batches that are not counted is ImageNet's, and a warm-up over half of that would
 * outlast any fine-tuning. */
static convoy_status size_fine_tuning_epoch(JobSetup *job, int64_t global_batch, convoy_error *err) {
    const Config *asked = job->asked;
    Config *config = &job->config;
    if (asked->steps) {
        config->epoch_size =
            cvy_min(cvy_ceil_div(asked->steps, asked->epochs), INT64_C(1000000000000) / global_batch) *
            global_batch;
        return CONVOY_OK;
    }
    if (asked->data)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a stream has no epochs to fine-tune for; give `epoch-size` or `steps`");
    config->epoch_size = GUESSED_EPOCH_STEPS * global_batch;
    if (!CVY_GIVEN(asked, lr_schedule))
        config->lr_schedule = RATE_CONSTANT;
    cvy_log(&job->notes, CONVOY_LOG_WARNING,
            "the length of the run is unknown, so %d steps count as an epoch%s; give `epoch-size` or `steps`",
            GUESSED_EPOCH_STEPS,
            config->lr_schedule == RATE_CONSTANT ? ", and the learning rate does not fall" : "");
    return CONVOY_OK;
}

convoy_status cvy_job_choose_length(JobSetup *job, const Inputs *inputs, RunLength *length,
                                    convoy_error *err) {
    const Config *asked = job->asked;
    Config *config = &job->config;
    bool is_bench = job->task == CONVOY_TASK_BENCH; /* for timing, a small set is repeated to fill a batch */
    int replicas = job->layout.replicas;
    int64_t global_batch = (int64_t)config->batch * replicas;
    if (cvy_job_fine_tunes(job) && !is_bench && !inputs->training && !CVY_GIVEN(asked, epoch_size))
        CVY_TRY(size_fine_tuning_epoch(job, global_batch, err));
    int64_t count = inputs->training ? convoy_dataset_describe(inputs->training).count : config->epoch_size;
    if (inputs->training && !is_bench && count < replicas)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%" PRId64 " training images are too few for %d replicas",
                        count, replicas);
    if (inputs->training && !is_bench && count < global_batch)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%" PRId64 " training images are fewer than one batch of %" PRId64
                        "; use `batch=%" PRId64 "` or less",
                        count, global_batch, count / replicas);
    *length = (RunLength){cvy_max(1, count / global_batch), INT64_MAX, INT64_MAX};

    if (!asked->steps && !asked->epochs && !is_bench && cvy_zmq_endpoint(asked->data))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a stream has no end; give `steps`, or `epochs` with `epoch-size`");
    if (!asked->steps && !asked->epochs)
        config->epochs = USUAL_EPOCHS;
    int64_t epoch_steps;
    if (!cvy_checked_multiply(config->epochs, length->steps_per_epoch, &epoch_steps))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "that is too many steps to count; lower `epochs`");
    /* A length that is given with a resume extends the run past the one that was saved. */
    Origin of_steps = CVY_ORIGIN(asked, steps), of_epochs = CVY_ORIGIN(asked, epochs);
    if (asked->steps &&
        (!CVY_GIVEN(asked, epochs) || (asked->resume && of_steps < of_epochs && asked->steps > epoch_steps)))
        config->epochs = 0;
    else if (asked->resume && of_epochs < of_steps && epoch_steps > asked->steps)
        config->steps = 0;
    if (config->steps)
        length->step_limit = config->steps + (is_bench ? config->warmup : 0);
    if (config->epochs)
        length->data_step_limit = epoch_steps;
    return CONVOY_OK;
}
