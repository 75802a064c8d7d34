/* Plans a prepared job, and describes the plan in the public types. */
#pragma once

#include "job/job.h"

/* Collective, where the job has a world. */
convoy_status cvy_job_plan(JobSetup *job, convoy_error *err);
