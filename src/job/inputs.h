/* The weights file and the data sets of a job, which between them settle its model and its classes. */
#pragma once

#include "data/dataset.h"
#include "io/safetensors.h"
#include "job/job.h"

typedef struct {
    TensorFile *weights; /* open until it is loaded */
    bool replaces_head;
    convoy_dataset *training, *validation;
    ClassNames class_names; /* one for each class of the model */
    int named_classes;      /* the rest are only numbers */
} Inputs;

/* Also sets the job's model. */
convoy_status cvy_inputs_open(Inputs *inputs, JobSetup *job, const convoy_model *model, convoy_error *err);
void cvy_inputs_release(Inputs *inputs);

/* What follows "zmq:" in --data, or NULL. */
const char *cvy_zmq_endpoint(const convoy_options *options);

/* A loader's options for this job, as for evaluation and for the whole of one process's batch. */
convoy_loader_options cvy_loader_options(const JobSetup *job);
