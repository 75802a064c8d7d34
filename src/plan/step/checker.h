#pragma once

#include "plan/step/worker.h"

/* Simulates one list of every station of a pipeline, with sends that wait for their receives. Fails on a
 * deadlock, on messages whose ends differ in size and on live buffers that overlap. Time is counted in FLOPs,
 * and *idle_share is the part of it that workers spend waiting. */
convoy_status cvy_check_pipeline(WorkerPlan *const *workers, int stations, ListKind kind, double *idle_share,
                                 convoy_error *err);
