/* What a plan is made from. */
#pragma once

#include "backend/backend.h"
#include "convoy/model.h"
#include "ir/graph.h"

typedef enum {
    SCHEDULE_1F1B,
    SCHEDULE_GPIPE,
    SCHEDULE_ZERO_BUBBLE,
    SCHEDULE_INTERLEAVED,
    SCHEDULE_ZBV,
    SCHEDULE_AUTO
} ScheduleKind;
typedef enum { RECOMPUTE_AUTO, RECOMPUTE_NEVER, RECOMPUTE_EXCEPT_LAST, RECOMPUTE_ALWAYS } RecomputeMode;
typedef enum { SCOPE_AUTO, SCOPE_LAYER, SCOPE_STAGE, SCOPE_NESTED } RecomputeScope;
typedef enum { UPDATE_REPLICATED, UPDATE_PARAMETER_SERVER, UPDATE_HOROVOD, UPDATE_SHARDED } UpdateStrategy;

typedef struct {
    double by_phase[PHASE_COUNT];
} LayerCost;

/* Zero is a valid default wherever none is named. */
typedef struct {
    const convoy_model *model; /* finished; outlives the plan */
    const Backend *backend;    /* may be opened plan_only; used only during the call */
    bool trains, evaluates;    /* which instruction lists to make */

    int batch;                     /* per replica */
    int replicas;                  /* in the whole job; at least 1 */
    int stages;                    /* the workers of a pipeline; at least 1 */
    int virtual_stages;            /* that each of them holds; 0 for the schedule's own number */
    int chunks;                    /* 0: one, or four a stage in a pipeline, as far as the batch allows */
    int least_chunk_images;        /* that the default chunks keep, where the batch and the schedule allow */
    const int *balance;            /* the layers of each stage, virtual ones included */
    int balance_count;             /* 0: the fastest split that fits */
    const LayerCost *cost_factors; /* measured over estimated cost, by layer; NULL to trust the estimates */
    ScheduleKind schedule;
    RecomputeMode recompute;
    RecomputeScope scope;       /* SCOPE_AUTO is SCOPE_LAYER, unless RECOMPUTE_AUTO finds better */
    int64_t memory_limit_bytes; /* per device; 0 for none */
    bool limit_is_shared; /* the limit holds for the sum over a pipeline's stages: they share a memory */

    UpdateStrategy strategy;
    bool host_parameters; /* a parameter server updates on the host */
    int64_t bucket_bytes; /* horovod; 0 for the default */
    DType compression;    /* horovod: DTYPE_NONE, or a 16-bit type */

    DType dtype;       /* of the feature maps */
    DType image_dtype; /* u8, which is normalized by mean and std, or f32, which is used as it comes */
    float mean[3], std[3];
    bool no_fuse; /* also turns off capture */
    bool freeze_body;
    bool sync_bn;
    float label_smoothing;
    bool mixes_samples;         /* the loss reads each sample's other label, and its share */
    const float *class_weights; /* or NULL; outlives the plan */
    float average_momentum;     /* 1 - the decay of the weights' moving average; 0 for none */
    float bn_momentum;          /* 0 for 0.1 */
    OptimizerRule optimizer;    /* the plan sets norm_index */
    bool decay_spares_norm_and_bias;

    bool shares_whole_tensors; /* the plan sets it, from the strategy */
    bool casts_filters_once; /* the plan sets it, where memory allows; else each convolution casts its own */
} PlanRequest;
