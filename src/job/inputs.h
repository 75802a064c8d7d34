/* The data sets of a job, which with its weights settle its classes and its model. */
#pragma once

#include "job/classes.h"

typedef struct {
    convoy_dataset *training, *validation;
    JobClasses classes;
} Inputs;

/* Also sets the job's model: `model`, or if that is NULL the one that the options name. */
convoy_status cvy_inputs_open(Inputs *inputs, JobSetup *job, const convoy_model *model, convoy_error *err);
void cvy_inputs_release(Inputs *inputs);

/* A loader's options for this job, as for evaluation and for the whole of one process's batch. */
convoy_loader_options cvy_loader_options(const JobSetup *job);
