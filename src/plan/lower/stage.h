/* One stage, compiled once for each way that it runs a chunk. */
#pragma once

#include "plan/lower/program.h"
#include "plan/lower/state.h"

typedef struct {
    int first_layer, end_layer;
    int recomputed_layers; /* the first ones, which hold the most memory for their FLOPs */
} StageLayers;

typedef struct {
    int images;
    bool trains, recomputes, is_joint;
} StageVariant;

enum { MAX_VARIANTS = 10 }; /* every combination above that training or evaluation can ask for */

typedef struct {
    int index;
    StageLayers layers;
    StateTable state;
    int variant_count;
    StageVariant variants[MAX_VARIANTS];
    Program programs[MAX_VARIANTS];
} Stage;

/* Runs all passes. The caller releases the graph, also after a failure. */
convoy_status cvy_stage_graph(const PlanRequest *request, StageLayers layers, const StateTable *state,
                              StageVariant variant, Graph *graph, convoy_error *err);

/* Does nothing where the stage has that program already. */
convoy_status cvy_stage_compile(const PlanRequest *request, Stage *stage, StageVariant variant,
                                convoy_error *err);
const Program *cvy_stage_program(const Stage *stage, StageVariant variant);
