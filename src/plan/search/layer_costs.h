/* Running totals over a model's layers, from which the search bounds a stage's time and memory from below. */
#pragma once

#include "plan/step/station.h"

/* The sums over all earlier layers. FLOPs and activations are those of one image. */
typedef struct {
    double flops, recomputed_flops;
    double model_bytes;
    double stash_bytes[2]; /* kept from forward to backward: without, and with recomputation */
} LayerTotals;

/* Gives layer count + 1 entries, which the caller frees. */
convoy_status cvy_layer_totals(const PlanSetup *setup, LayerTotals **out, convoy_error *err);
