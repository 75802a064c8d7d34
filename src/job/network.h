/* Where a job's network comes from: a built-in name, an ONNX file, or the weights. */
#pragma once

#include "job/job.h"

/* For a job that has its task, options and loggers. Opens the weights, which may state options, and then
 * parses the options. */
convoy_status cvy_job_configure(JobSetup *job, bool chooses_model, convoy_error *err);
/* Builds that network. An image size of 0 is its usual one, and so is a class count. */
convoy_status cvy_network_build(const JobSetup *job, int image_size, int classes, convoy_model **out,
                                convoy_error *err);
/* Takes `model`, or if that is NULL builds the one that the options name. */
convoy_status cvy_job_set_model(JobSetup *job, const convoy_model *model, convoy_error *err);
