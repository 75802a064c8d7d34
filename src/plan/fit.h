/* What a stage really needs, from compiling it, and the least recomputation with which it fits. */
#pragma once

#include "plan/worker.h"

typedef struct {
    StageLayers layers;
    StageReport report;
} StageFit;

static inline int64_t cvy_stage_bytes(const StageReport *report) {
    return report->model_bytes + report->activation_bytes;
}

/* Plans the replica that needs most memory. */
convoy_status cvy_stage_largest_worker(const Job *job, const Stage *stage, WorkerPlan **out,
                                       convoy_error *err);
StageReport cvy_worker_report(const WorkerPlan *worker);

convoy_status cvy_stage_measure(const Job *job, int index, StageLayers layers, StageFit *fit,
                                convoy_error *err);
/* Follows the job's recomputation mode. Under `auto` it recomputes the fewest layers, from
 * layers.recomputed_layers up, that keep within `limit_bytes` (0 for no limit), or all if nothing does. */
convoy_status cvy_stage_fit(const Job *job, int index, StageLayers layers, int64_t limit_bytes, StageFit *fit,
                            convoy_error *err);
