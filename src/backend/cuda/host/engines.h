/* Chooses a cuDNN engine for each convolution by timing the candidates, once for each distinct problem. */
#pragma once

#include "backend/cuda/host/descriptors.h"
#include "backend/cuda/host/stopwatch.h"

enum { TIMED_RUNS = 3 };

typedef struct {
    ConvProblem problem;
    cudnnBackendDescriptor_t plan; /* NULL where no fused engine won */
    int64_t elapsed_ns;            /* of its timed runs; 0 where it was not timed */
} ChosenEngine;

typedef struct {
    Gpu *gpu;
    EngineRules rules;
    bool times; /* else the first engine that runs is taken */
    convoy_logger logger;
    bool has_warned, has_announced_fusion;
    Stopwatch *stopwatch;
    Descriptors descriptors;
    CVY_ARRAY(ChosenEngine) chosen;
} Engines;

/* Binds cuDNN to the compute lane. A zeroed or half-started value can be stopped. */
convoy_status cvy_engines_start(Engines *engines, Gpu *gpu, const BackendConfig *config, convoy_error *err);
void cvy_engines_stop(Engines *engines);
/* With random values from -1 to 1, which draw power as real ones do; perhaps after a ReLU. */
convoy_status cvy_engines_fill(Engines *engines, void *memory, int64_t count, DType dtype, bool rectifies,
                               convoy_error *err);
/* What an earlier search for this problem settled on, or NULL. */
const ChosenEngine *cvy_engines_recall(const Engines *engines, const ConvProblem *problem);
/* The plan lasts until the engines stop. */
convoy_status cvy_engines_choose(Engines *engines, const ConvProblem *problem, cudnnBackendDescriptor_t *plan,
                                 convoy_error *err);
/* The time of the fastest engine, even where the job times none; 0 on a failure. */
double cvy_engines_least_seconds(Engines *engines, const ConvProblem *problem);
