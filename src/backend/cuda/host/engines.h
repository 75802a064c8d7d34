/* Chooses a cuDNN engine for each convolution by timing the candidates, once for each distinct problem. */
#pragma once

#include "backend/cuda/host/descriptors.h"
#include "backend/cuda/host/gpu.h"

typedef struct {
    ConvProblem problem;
    cudnnBackendDescriptor_t plan;
} ChosenEngine;

typedef struct {
    Gpu *gpu;
    EngineRules rules;
    convoy_logger logger;
    bool has_warned;
    cudaEvent_t started, finished;
    Descriptors descriptors;
    CVY_ARRAY(ChosenEngine) chosen;
} Engines;

/* Binds cuDNN to the compute lane. A zeroed or half-started value can be stopped. */
convoy_status cvy_engines_start(Engines *engines, Gpu *gpu, const BackendConfig *config, convoy_error *err);
void cvy_engines_stop(Engines *engines);
/* The plan lasts until the engines stop. */
convoy_status cvy_engines_choose(Engines *engines, const ConvLayout *layout, cudnnBackendDescriptor_t *plan,
                                 convoy_error *err);
