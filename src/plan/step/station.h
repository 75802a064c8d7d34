/* Chooses the ways in which a stage runs its chunks. */
#pragma once

#include "plan/lower/stage.h"

/* A request with its defaults filled in. */
typedef struct {
    PlanRequest request;
    int chunk_size; /* of all chunks but perhaps the last */
} PlanSetup;

static inline int cvy_chunk_images(const PlanSetup *setup, int chunk) {
    return chunk + 1 < setup->request.chunks ? setup->chunk_size
                                             : setup->request.batch - chunk * setup->chunk_size;
}

convoy_status cvy_stage_create(const PlanSetup *setup, int index, StageLayers layers, Stage *stage,
                               convoy_error *err);
void cvy_stage_release(Stage *stage);

/* The program of the training turn with this index, or of an evaluated chunk. */
const Program *cvy_stage_training_program(const PlanSetup *setup, const Stage *stage, int forward_turn);
const Program *cvy_stage_evaluation_program(const PlanSetup *setup, const Stage *stage, int chunk);
