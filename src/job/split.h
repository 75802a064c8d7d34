/* Holding out a validation set, so that weights are never scored on images that they were trained on. */
#pragma once

#include "job/job.h"

/* Collective, before the data is opened: a run that resumes keeps the rule of its checkpoint. */
convoy_status cvy_split_recall_rule(JobSetup *job, const char *checkpoint_path, convoy_error *err);
/* Moves the job's share of `training` into a new set, with the seed and the rule of its weights. */
convoy_status cvy_split_hold_out(JobSetup *job, convoy_dataset *training, convoy_dataset **validation,
                                 convoy_error *err);
/* For an evaluation of a whole set, which may be the one that its weights were trained on. */
void cvy_split_remind(const JobSetup *job);
