/* Asks cuDNN for a convolution's execution plans, and runs them. */
#pragma once

#include "backend/cuda/host/operations.h"
#include "backend/cuda/lower/lower.h"

typedef struct {
    cudnnHandle_t handle;
    bool tf32, deterministic;
} EngineRules;

enum { MAX_CANDIDATES = 8 };

typedef struct {
    int count;
    cudnnBackendDescriptor_t plans[MAX_CANDIDATES];
    int64_t workspace_bytes; /* the most that one of them needs */
} Candidates;

/* Where to look for engines, from the most promising. Engines that are compiled at run time take seconds
 * each. */
typedef enum { SEARCH_HEURISTIC, SEARCH_FALLBACK, SEARCH_COMPILED, SEARCH_COUNT } EngineSearch;

/* The first plans in cuDNN's order that keep the rules and fit the problem's workspace; perhaps none. */
convoy_status cvy_cudnn_find_plans(const EngineRules *rules, const ConvProblem *problem, EngineSearch search,
                                   Descriptors *owner, Candidates *out, convoy_error *err);
void cvy_cudnn_free(Descriptors *owner);

/* Queues the plan on the handle's stream. */
cudnnStatus_t cvy_cudnn_execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                void *const tensors[ENGINE_TENSOR_COUNT], void *workspace);
/* `doing` completes "cuDNN failed while ...". */
convoy_status cvy_cudnn_check(cudnnStatus_t result, const char *doing, convoy_error *err);
