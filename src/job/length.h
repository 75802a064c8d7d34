/* How long a job trains. */
#pragma once

#include "job/inputs.h"

typedef struct {
    int64_t steps_per_epoch;
    int64_t step_limit, data_step_limit; /* from the steps and from the epochs; INT64_MAX without */
} RunLength;

convoy_status cvy_job_choose_length(JobSetup *job, const Inputs *inputs, RunLength *length,
                                    convoy_error *err);
