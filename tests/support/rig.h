/* A plan and an engine in this process, with seeded weights and batches. Any failure fails the test. */
#pragma once

#include "exec/engine.h"
#include "ir/model.h"

typedef struct {
    PlanRequest request;
    World *world;
    Plan *plan;
    Engine *engine;
    int64_t steps;
} Rig;

convoy_model *rig_model(const char *name, int image_size, int classes);
/* One replica and one stage, in fp32, with SGD and momentum. */
PlanRequest rig_request(const convoy_model *model, int batch);
/* Plans for the named back end on one thread. */
convoy_status rig_plan(const char *backend, PlanRequest request, Plan **out, convoy_error *err);

Rig rig_create_with(const char *backend, BackendConfig settings, const int *gpus, PlanRequest request);
Rig rig_create(const char *backend, PlanRequest request);
/* With a GPU for each worker, and engines that give the same bits on every run. */
Rig rig_create_on_gpus(const int *gpus, PlanRequest request);
/* Where rounding decides a ReLU, all earlier gradients move by percents. This shifts the channels of every
 * batch norm to 3.5 deviations above and below zero in turn, which makes such inputs 450 times rarer, while
 * enough values still cross zero for a wrong gate to show. */
void rig_avoid_kinks(Rig *rig);
void rig_destroy(Rig *rig);
/* The batch of all replicas together depends only on its size and the seed. */
void rig_feed(Rig *rig, uint64_t seed);
StepOutcome rig_step(Rig *rig, float rate);

typedef struct {
    float *values; /* the caller frees them */
    int64_t count;
} Values;

/* A slot of all parameters that have it, or of all running statistics, end to end. */
Values rig_parameters(Rig *rig, VariableSlot slot);
Values rig_statistics(Rig *rig);
/* relative_distance; frees both. */
double rig_distance(Values actual, Values expected);
/* Between two results of rig_parameters: the largest relative_distance of any filter, or of all other
 * parameters of one kind together. The head's large gradient would hide the rest in a single distance. */
double rig_worst_distance(const convoy_model *model, Values actual, Values expected);
