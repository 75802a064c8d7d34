#pragma once

#include "convoy/plan.h"
#include "plan/step/worker.h"

typedef struct {
    double cost;       /* of the whole list, as plan/lower/cost.h counts */
    double idle_share; /* the part of that which the workers spend waiting */
    CVY_ARRAY(convoy_turn) turns;
} Simulation;

/* Simulates one list of every station of a pipeline, with sends that wait for their receives. Fails on a
 * deadlock, on a message that meets the wrong receive and on live buffers that overlap. Reuses the
 * simulation's array, which the caller frees. */
convoy_status cvy_check_pipeline(WorkerPlan *const *workers, int stations, ListKind kind,
                                 Simulation *simulation, convoy_error *err);
