/* Fits a job to the machine: its cores, its GPUs and its memory. */
#pragma once

#include "job/inputs.h"

/* Collective: chooses threads, cores and GPUs, and plans within the memory that is there. */
convoy_status cvy_placement_plan(JobSetup *job, const Inputs *inputs, convoy_error *err);
