/* One stage, compiled once for each way that it runs a chunk. */
#pragma once

#include "plan/program.h"
#include "plan/state.h"

/* A request with its defaults filled in. */
typedef struct {
    PlanRequest request;
    int chunk_size; /* of all chunks but perhaps the last */
} Job;

static inline int cvy_chunk_images(const Job *job, int chunk) {
    return chunk + 1 < job->request.chunks ? job->chunk_size : job->request.batch - chunk * job->chunk_size;
}

typedef struct {
    int first_layer, end_layer;
    int recomputed_layers; /* the first ones, which hold the most memory for their FLOPs */
} StageLayers;

typedef struct {
    int images;
    bool trains, recomputes, is_joint;
} Variant;

enum { MAX_VARIANTS = 10 }; /* every combination above that training or evaluation can ask for */

typedef struct {
    int index;
    StageLayers layers;
    StateTable state;
    int variant_count;
    Variant variants[MAX_VARIANTS];
    Program programs[MAX_VARIANTS];
} Stage;

/* Runs all passes. The caller releases the graph, also after a failure. */
convoy_status cvy_stage_graph(const Job *job, StageLayers layers, const StateTable *state, Variant variant,
                              Graph *graph, convoy_error *err);

convoy_status cvy_stage_create(const Job *job, int index, StageLayers layers, Stage *stage,
                               convoy_error *err);
void cvy_stage_release(Stage *stage);

/* The program of the training turn with this index, or of an evaluated chunk. */
const Program *cvy_stage_training_program(const Job *job, const Stage *stage, int forward_turn);
const Program *cvy_stage_evaluation_program(const Job *job, const Stage *stage, int chunk);
