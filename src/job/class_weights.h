/* What each class counts for in the loss. */
#pragma once

#include "job/inputs.h"

/* Sets the job's class weights, where its options ask for any. */
convoy_status cvy_class_weights_settle(JobSetup *job, const Inputs *inputs, convoy_error *err);
/* 0 where the job has none. */
uint32_t cvy_class_weights_hash(const JobSetup *job);
