/* Times spans of the compute lane with events, which are read in batches so that the GPU's queue stays full.
 * All calls but the first accept NULL. A failure of the GPU shows in the lane's next synchronization. */
#pragma once

#include "backend/cuda/host/gpu.h"

typedef struct Stopwatch Stopwatch;

convoy_status cvy_stopwatch_create(Gpu *gpu, int capacity, Stopwatch **out, convoy_error *err);
void cvy_stopwatch_destroy(Stopwatch *watch);
void cvy_stopwatch_begin(Stopwatch *watch);
/* The span's time is added to *total_ns by the next settle at the latest. */
void cvy_stopwatch_end(Stopwatch *watch, int64_t *total_ns);
/* Waits for the spans that have ended. */
void cvy_stopwatch_settle(Stopwatch *watch);
