/* The classes of a job: their names, their number, and whether the weights' head serves them. */
#pragma once

#include "data/dataset.h"
#include "job/job.h"

typedef struct {
    ClassNames names; /* one for each class of the model */
    int named;        /* the rest are only numbers */
    bool replaces_head;
} JobClasses;

/* Decides the job's number of classes, and numbers those of both data sets to match. Either set may be NULL,
 * and so may `model`, the caller's own. */
convoy_status cvy_classes_settle(JobClasses *classes, JobSetup *job, const convoy_model *model,
                                 convoy_dataset *training, convoy_dataset *validation, convoy_error *err);
