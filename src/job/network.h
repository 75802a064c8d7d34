/* Where a job's network comes from: a built-in name, an ONNX file, or the weights. */
#pragma once

#include "job/job.h"

/* Opens the weights, and passes what they state on to the options, where it yields to the user's. With
 * `chooses_model`, also settles the network; a file that names none is recognized by its tensors. */
convoy_status cvy_network_choose(JobSetup *job, bool chooses_model, convoy_error *err);
/* Builds that network. An image size of 0 is its usual one, and so is a class count. */
convoy_status cvy_network_build(const JobSetup *job, int image_size, int classes, convoy_model **out,
                                convoy_error *err);
