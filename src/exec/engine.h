/* Runs a plan: a thread, a back end and an arena for each worker of this rank. Calls come from one thread,
 * and those marked collective are made by all ranks together. After a failure only destroy is left. */
#pragma once

#include "comm/world.h"
#include "convoy/trainer.h"
#include "plan/plan.h"

typedef struct Engine Engine;

/* A worker is (replica, stage). Consecutive ranks form a pipeline, and each rank holds `local_replicas`
 * replicas of `stages_per_rank` stages. Its workers are numbered replica by replica. */
typedef struct {
    const Plan *plan; /* outlives the engine */
    World *world;     /* outlives the engine */
    int local_replicas, stages_per_rank;
    const BackendOps *backend;
    BackendConfig backend_config; /* as planned; cores and gpu are set for each worker from the lists below */
    const int *cores;             /* backend_config.threads for each local worker, or NULL not to pin */
    const int *gpus;              /* one for each local worker, or NULL */
    bool profile;                 /* time every node, or on a GPU every launch */
    bool trace;                   /* keep the times of every instruction */
} EngineConfig;

/* Collective. */
convoy_status cvy_engine_create(const EngineConfig *config, Engine **out, convoy_error *err);
void cvy_engine_destroy(Engine *engine);
const char *cvy_engine_device_description(const Engine *engine);
const char *cvy_engine_fabric_name(const Engine *engine);

/* Whether this rank holds first stages, and so takes the input; and the first of its replicas. */
bool cvy_engine_takes_input(const Engine *engine);
int cvy_engine_first_replica(const Engine *engine);

/* Copies in the batch of the next step or evaluation: batch x local_replicas NHWC images and their labels,
 * which the caller has checked. It may be called while a step runs; a second call before the next step
 * replaces the first. Without a call, a step reuses the batch that is on the device. */
convoy_status cvy_engine_feed(Engine *engine, const void *images, const int32_t *labels, convoy_error *err);
/* Images alone, while no step runs, which saves a host device one copy. */
convoy_status cvy_engine_feed_idle(Engine *engine, const void *images, convoy_error *err);
/* Stages one of the fed sample inputs, after cvy_engine_feed. */
convoy_status cvy_engine_feed_samples(Engine *engine, SampleInput input, const void *values,
                                      convoy_error *err);

typedef struct {
    float rate;
    float loss_scale;
    int64_t update_number; /* from 1, not counting skipped steps: AdamW's t */
    bool requests_stop;
    float head_rate_factor; /* what the head multiplies the rate by; 0 for 1 */
    uint64_t seed;          /* with the step, gives the samples' keys */
    int64_t step;
    double loss_divisor; /* 0 for the global batch */
} StepControl;

/* The same on all ranks. */
typedef struct {
    double loss; /* the mean over the global batch */
    int64_t correct;
    double gradient_norm;
    bool skipped; /* the loss or a gradient was not finite, so nothing moved */
    bool stop;    /* some rank requested it */
} StepOutcome;

/* Collective. `finish` returns when this rank's devices are idle. */
void cvy_engine_start_step(Engine *engine, const StepControl *control);
convoy_status cvy_engine_finish_step(Engine *engine, StepOutcome *outcome, convoy_error *err);

/* Collective: runs the fed batch with the running statistics. Ranks that take input receive
 * batch x local_replicas x classes scores. */
convoy_status cvy_engine_evaluate(Engine *engine, float *scores, convoy_error *err);

/* A gradient is the last step's, and complete under `replicated` and `horovod`, or on one replica. */
bool cvy_engine_has_slot(const Engine *engine, int variable, VariableSlot slot);
/* Whether a worker of this rank keeps the variable. */
bool cvy_engine_holds(const Engine *engine, int variable);
/* Values are in PyTorch's order. A write sets this rank's copies. A read is collective, and gives all ranks
 * the whole tensor, whoever owns its parts. */
convoy_status cvy_engine_write(Engine *engine, int variable, VariableSlot slot, const float *values,
                               convoy_error *err);
convoy_status cvy_engine_read(Engine *engine, int variable, VariableSlot slot, float *values,
                              convoy_error *err);
/* Collective: every replica takes the weights and running statistics of replica 0. */
convoy_status cvy_engine_broadcast(Engine *engine, convoy_error *err);
/* Collective: whether all replicas hold the same bits. */
convoy_status cvy_engine_replicas_agree(Engine *engine, bool *agree, convoy_error *err);

/* Sums over the steps since the last reset, averaged over this rank's workers. Communication is the time that
 * compute stood still for it, pipeline bubbles included. */
typedef struct {
    int64_t compute_ns, communication_ns;
} EngineTimes;

typedef struct {
    convoy_profile_row row;
    int64_t traffic_bytes; /* 0 but on a GPU */
} ProfileRow;

typedef enum { FIGURE_PEAK_FLOPS, FIGURE_PEAK_BANDWIDTH, FIGURE_TAKEN_BYTES } DeviceFigure;

/* Also clears the profile and the trace. */
void cvy_engine_reset_times(Engine *engine);
EngineTimes cvy_engine_times(const Engine *engine);
/* Slowest first; the caller frees *rows. */
convoy_status cvy_engine_profile(const Engine *engine, ProfileRow **rows, int *count, convoy_error *err);
/* The sum over this rank's workers, all measuring at once; 0 where the back end cannot. */
convoy_status cvy_engine_measure(Engine *engine, DeviceFigure figure, double *sum, convoy_error *err);
/* Collective: the timeline of all ranks in Chrome's trace format, which Perfetto opens. The caller frees it.
 */
convoy_status cvy_engine_trace(Engine *engine, char **json, convoy_error *err);
