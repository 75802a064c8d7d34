#include "job/length.h"

#include <inttypes.h>

#include "base/sizes.h"

enum { USUAL_EPOCHS = 10 };

convoy_status cvy_job_choose_length(JobSetup *job, const Inputs *inputs, RunLength *length,
                                    convoy_error *err) {
    const Config *asked = job->asked;
    Config *config = &job->config;
    bool is_bench = job->task == CONVOY_TASK_BENCH; /* for timing, a small set is repeated to fill a batch */
    int replicas = job->layout.replicas;
    int64_t global_batch = (int64_t)config->batch * replicas;
    int64_t count = inputs->training ? convoy_dataset_describe(inputs->training).count : asked->epoch_size;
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
