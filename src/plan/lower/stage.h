/* A station is a place in the pipeline, where every replica has a worker. It holds a list of stages, each a
 * run of layers that is compiled once for each way in which it treats a chunk. */
#pragma once

#include <stdio.h>

#include "plan/lower/program.h"
#include "plan/lower/state.h"

enum { MAX_VIRTUAL_STAGES = 16 };

typedef struct {
    int stage_count;
    Interval stages[MAX_VIRTUAL_STAGES];
    int recomputed_end; /* the layers below this are recomputed: they hold the most memory for their FLOPs */
    int deferred_begin; /* where backward is split, the layers from this on leave their weight gradients for
                           later */
} StationLayers;

typedef struct {
    int lap; /* which of the station's stages */
    int images;
    bool trains, is_joint, defers;
    bool repeats_layers, repeats_stage; /* recomputes one by one, or all at once; both is nested */
} StageVariant;

typedef struct {
    StageVariant variant;
    Program program;
} CompiledStage;

typedef struct {
    int index;
    StationLayers layers;
    StateTable state;
    CVY_ARRAY(CompiledStage) compiled;
} Station;

/* Runs all passes. The caller releases the graph, also after a failure. */
convoy_status cvy_stage_graph(const PlanRequest *request, const Station *station, StageVariant variant,
                              Graph *graph, convoy_error *err);
/* Prints the graph as it stands after the named pass. */
convoy_status cvy_stage_print(const PlanRequest *request, const Station *station, StageVariant variant,
                              const char *pass, FILE *stream, convoy_error *err);
/* Does nothing where the station has that program already. May move its other programs. */
convoy_status cvy_stage_compile(const PlanRequest *request, Station *station, StageVariant variant,
                                convoy_error *err);
const Program *cvy_stage_program(const Station *station, StageVariant variant);
void cvy_station_release(Station *station);
