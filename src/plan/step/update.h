/* The nodes of a step that work on a worker's flat blocks, each appended to its update program and run in
 * place. */
#pragma once

#include "plan/step/worker.h"

typedef struct {
    WorkerPlan *worker;
    InstructionList *list;
    Graph graphs[SIDE_COUNT];
} StepBuilder;

/* Zeroes what the chunks add to. */
void cvy_update_clear(StepBuilder *step);
void cvy_update_cast_filters(StepBuilder *step);
/* Casts a range of the gradients to the compressed block, or back. */
void cvy_update_cast(StepBuilder *step, Interval range, bool compresses);
/* Pools this step's batch-norm statistics, and starts to average them over the replicas. */
void cvy_update_pool_statistics(StepBuilder *step);
/* With the reduced gradients of the worker's share in place: agrees with all workers on the norms, then moves
 * the applied range and the running statistics, unless something was not finite. */
void cvy_update_apply(StepBuilder *step);
/* Sizes the scratch of the runs above, once the update programs exist. */
void cvy_update_bind_scratch(StepBuilder *step);
