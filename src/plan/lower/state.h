/* Where a worker keeps its variables, in flat fp32 blocks. Trained parameters come first, at the same offsets
 * in the weights, the gradients and the optimizer's state. */
#pragma once

#include "ir/graph.h"
#include "plan/lower/slots.h"

typedef struct {
    int64_t begin, end;
} Interval;

typedef struct {
    int64_t offset; /* in its block; for a running statistic, the channel in its row */
    int32_t filter_block;
    bool is_held, is_trained;
} Placement;

typedef struct {
    Placement *placements; /* for every variable of the model */
    int64_t parameters, trained_parameters;
    int64_t weight_count, trained_count; /* with the gaps that align each tensor */
    int64_t statistic_channels;
    bool tracks_statistics;
    int64_t
        *share_bounds; /* replica r answers for [share_bounds[r], share_bounds[r + 1]) of the trained part */
} StateTable;

/* For the variables of `count` runs of layers. */
convoy_status cvy_state_create(const PlanRequest *request, const Interval *layers, int count,
                               StateTable *state, convoy_error *err);
void cvy_state_release(StateTable *state);

static inline Interval cvy_state_share(const StateTable *state, int replica) {
    return (Interval){state->share_bounds[replica], state->share_bounds[replica + 1]};
}

/* The size of so many columns of REGION_SAMPLES, which is also where the next begins. */
static inline int64_t cvy_sample_bytes(const PlanRequest *request, int columns) {
    return (int64_t)columns * request->batch * SAMPLE_VALUE_BYTES;
}

/* Gives the graph's variables and sample inputs their offsets. */
void cvy_state_bind(const PlanRequest *request, const StateTable *state, Graph *graph);
/* Points the convolutions of a bound graph to REGION_FILTERS. */
void cvy_state_bind_filters(const PlanRequest *request, Graph *graph);
