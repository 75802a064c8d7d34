/* From options to a plan: the part that `convoy plan` and a trainer have in common. */
#pragma once

#include <string.h>

#include "comm/world.h"
#include "config/config.h"
#include "convoy/plan.h"
#include "io/tensor_file.h"
#include "plan/plan.h"

typedef struct {
    convoy_task task;
    const Config *asked; /* by the user, their weights and their recipe; it never changes */
    Config config;       /* what the job runs with: a copy, in which the set-up decides what was left open */
    convoy_options *options; /* both as text, for the caller and for saved files */
    TensorFile *weights;     /* open until it is loaded */
    convoy_logger logger;    /* for what concerns this rank */
    convoy_logger notes;     /* for what concerns the whole job; silent on all ranks but the first */

    char *graph;           /* the stored form of a network that is not built in */
    bool keeps_model_path; /* the graph is from an ONNX file that is not the weights */
    const convoy_model *model;
    convoy_model *own_model;
    const BackendOps *backend;
    BackendConfig backend_config;
    int device_count;
    World *world;      /* NULL for a plan, which is not placed on a machine */
    int *cores, *gpus; /* for the engine; either may be NULL */

    float *class_weights; /* or NULL */
    Backend *planner;     /* answers the plan's questions, and runs nothing */
    PlanRequest request;
    int balance[OPTION_LIST_CAPACITY];
    Plan *plan;
    convoy_stage *stages;
    convoy_layout layout;
    convoy_part *parts;
    convoy_pipeline pipeline;
} JobSetup;

static inline bool cvy_job_trains(const JobSetup *job) {
    return job->task & (CONVOY_TASK_BENCH | CONVOY_TASK_TRAIN | CONVOY_TASK_PLAN);
}

/* What follows "zmq:" in the name of the data, or NULL. */
static inline const char *cvy_zmq_endpoint(const char *data) {
    return data && strncmp(data, "zmq:", 4) == 0 ? data + 4 : NULL;
}

static inline bool cvy_job_fine_tunes(const JobSetup *job) {
    return job->asked->recipe && strcmp(job->asked->recipe, "finetune") == 0;
}

static inline int cvy_job_local_workers(const JobSetup *job) {
    return job->layout.local_replicas * job->layout.stages_per_rank;
}

static inline int cvy_job_ranks_per_pipeline(const JobSetup *job) {
    return job->layout.stage_count / job->layout.stages_per_rank;
}

static inline int64_t cvy_job_image_bytes(const JobSetup *job) {
    return cvy_dtype_bytes(job->request.image_dtype) * 3 * job->layout.image_size * job->layout.image_size;
}

/* Batch norm's statistics of fewer images than this are too noisy to train with. */
enum { LEAST_NORM_IMAGES = 8 };

/* The calls come in this order, after cvy_job_configure; cvy_job_set_model comes before the last two. */

/* Counts the replicas and stages of `ranks` ranks, `local_ranks` of them on each host. */
convoy_status cvy_job_arrange(JobSetup *job, int ranks, int local_ranks, convoy_error *err);
convoy_status cvy_job_choose_device(JobSetup *job, int local_rank, convoy_error *err);
/* Fills in `request`, which the caller may then adjust. */
convoy_status cvy_job_prepare(JobSetup *job, int usable_cores, convoy_error *err);
void cvy_job_release(JobSetup *job);
