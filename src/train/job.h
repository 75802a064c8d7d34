/* From options to a plan: the part that `convoy plan` and a trainer have in common. */
#pragma once

#include "config/options.h"
#include "convoy/plan.h"
#include "plan/plan.h"

typedef struct {
    convoy_task task;
    convoy_options *options; /* a copy, which takes in what the job decides */
    convoy_logger logger;    /* for what concerns this rank */
    convoy_logger notes;     /* for what concerns the whole job; silent on all ranks but the first */

    const convoy_model *model;
    convoy_model *own_model;
    const BackendOps *backend;
    BackendConfig backend_config;
    int device_count;
    bool chose_device; /* under --device auto */

    PlanRequest request;
    int balance[OPTION_LIST_CAPACITY];
    Plan *plan;
    convoy_stage *stages;
    convoy_layout layout;
} Job;

static inline bool cvy_job_trains(const Job *job) {
    return job->task & (CONVOY_TASK_BENCH | CONVOY_TASK_TRAIN | CONVOY_TASK_PLAN);
}

static inline int cvy_job_local_workers(const Job *job) {
    return job->layout.local_replicas * job->layout.stages_per_rank;
}

static inline int cvy_job_ranks_per_pipeline(const Job *job) {
    return job->layout.stage_count / job->layout.stages_per_rank;
}

/* The calls come in this order, on a job that has its task, options and loggers. */

/* Counts the replicas and stages of `ranks` ranks, `local_ranks` of them on each host. */
convoy_status cvy_job_arrange(Job *job, int ranks, int local_ranks, convoy_error *err);
convoy_status cvy_job_choose_device(Job *job, int local_rank, convoy_error *err);
/* Takes `model`, or if that is NULL builds the one that the options name. */
convoy_status cvy_job_set_model(Job *job, const convoy_model *model, convoy_error *err);
/* Fills in `request`, which the caller may then adjust. */
convoy_status cvy_job_prepare(Job *job, int usable_cores, convoy_error *err);
convoy_status cvy_job_plan(Job *job, convoy_error *err);
/* CONVOY_OK or CONVOY_ERROR_MEMORY, more quickly than planning. */
convoy_status cvy_job_check_fit(Job *job, convoy_error *err);
/* The largest batch under the request's memory limit. */
convoy_status cvy_job_largest_batch(Job *job, int *batch, convoy_error *err);
void cvy_job_release(Job *job);
