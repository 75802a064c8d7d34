/* What a job would need, worked out without allocating the model. A plan is judged only against
 * --memory-limit, never against this machine. */
#ifndef CONVOY_PLAN_H
#define CONVOY_PLAN_H

#include <stdint.h>

#include "convoy/model.h"
#include "convoy/options.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One device of a stage; the largest, where replicas differ. */
typedef struct convoy_stage {
    int first_layer, layer_count, recomputed_layers;
    const char *first_layer_name, *last_layer_name;
    int64_t parameters;
    int64_t model_bytes;      /* fp32 weights, gradients and optimizer state */
    int64_t activation_bytes; /* all else on the device */
    int64_t total_bytes;
    int64_t host_bytes;              /* beside the device's own: pinned input and a host parameter server */
    int64_t flops, recomputed_flops; /* of one replica's step: the useful work, and the rest */
} convoy_stage;

typedef struct convoy_layout {
    const char *model;
    const char *device; /* "cpu", "cuda" or "reference" */
    int image_size, classes, layer_count;
    int ranks, stages_per_rank;
    int replicas, local_replicas; /* in the job, and in each rank */
    int threads;                  /* of each replica or stage */
    int batch;                    /* per replica */
    int64_t global_batch;
    int chunks, chunk_size;
    double idle_share; /* of a step, simulated from the stages' estimated costs */
    /* Sums over the stages of one replica. */
    int64_t parameters, model_bytes, activation_bytes, total_bytes, flops;
    int stage_count;
    const convoy_stage *stages;
} convoy_layout;

/* A run of layers. Under the interleaved and zbv schedules a worker holds several, and its convoy_stage sums
 * them. */
typedef struct convoy_part {
    int worker, first_layer, layer_count;
    const char *first_layer_name, *last_layer_name;
} convoy_part;

/* One chunk's pass through one part, as the plan simulates it. */
typedef struct convoy_turn {
    int worker, part, chunk;
    const char *kind;  /* "forward", "backward" or "weight gradients" */
    double begin, end; /* as shares of the step */
} convoy_turn;

typedef struct convoy_pipeline {
    int part_count;
    const convoy_part *parts; /* along the model */
    int64_t turn_count;
    const convoy_turn *turns; /* worker by worker */
    int64_t launches,
        traffic_bytes; /* of one replica's step on GPUs: kernels, and what they read and write */
} convoy_pipeline;

typedef struct convoy_plan convoy_plan;

/* Plans the training steps of --ranks ranks. With --largest it first finds the largest AmoebaNet-D or batch
 * that fits --memory-limit. `model` is NULL for the one that --model names. CONVOY_ERROR_MEMORY names what is
 * needed, and options that would fit. */
CONVOY_API convoy_status convoy_plan_create(const convoy_options *options, const convoy_model *model,
                                            convoy_plan **out, convoy_error *err);
/* The same, with the notes and warnings that a trainer would give. */
CONVOY_API convoy_status convoy_plan_create_logged(const convoy_options *options, const convoy_model *model,
                                                   const convoy_logger *logger, convoy_plan **out,
                                                   convoy_error *err);
CONVOY_API void convoy_plan_destroy(convoy_plan *plan);
CONVOY_API const convoy_layout *convoy_plan_layout(const convoy_plan *plan);
CONVOY_API const convoy_pipeline *convoy_plan_pipeline(const convoy_plan *plan);
/* The options, with all that the job decided filled in. */
CONVOY_API const convoy_options *convoy_plan_options(const convoy_plan *plan);
/* Every stage's graph for its first chunk, as text, after a pass such as "autodiff" or "layout". The text is
 * for people, and its form may change. The caller frees it. */
CONVOY_API convoy_status convoy_plan_dump(const convoy_plan *plan, const char *pass, char **text,
                                          convoy_error *err);

#ifdef __cplusplus
}
#endif
#endif
