#pragma once

#include "plan/step/worker.h"

/* Simulates one list of every stage of a pipeline, with sends that wait for their receives. Fails on a
 * deadlock, on messages whose ends differ in size and on live buffers that overlap. Time is counted in FLOPs,
 * and *idle_share is the part of it that stages spend waiting. */
convoy_status cvy_check_pipeline(WorkerPlan *const *workers, int stages, ListKind kind, double *idle_share,
                                 convoy_error *err);
