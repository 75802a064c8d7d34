/* Running totals over a model's layers, from which the search estimates a stage's time, and bounds its memory
 * from below. */
#pragma once

#include "plan/step/setup.h"

/* The sums over all earlier layers. Costs are those of a chunk, and activations those of one image. */
typedef struct {
    double costs[PHASE_COUNT], recomputed_cost;
    double model_bytes;
    double stash_bytes[2]; /* kept from forward to backward: without, and with recomputation by layer */
    double crossing_bytes; /* not a sum over layers: what a cut before this one would carry */
} LayerTotals;

/* Gives layer count + 1 entries, which the caller frees. */
convoy_status cvy_layer_totals(const PlanSetup *setup, LayerTotals **out, convoy_error *err);

/* Of the layers [first, end), of which those below `recomputed_end` are recomputed. */
StageCost cvy_stage_cost(const PlanSetup *setup, const LayerTotals *totals, int first, int end,
                         int recomputed_end);
/* All of that in one figure, with the messages at both ends. */
double cvy_stage_load(const PlanSetup *setup, const LayerTotals *totals, int first, int end,
                      int recomputed_end);
