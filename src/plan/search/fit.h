/* What a station really needs, from compiling it, and the least recomputation with which it fits. */
#pragma once

#include "plan/step/assemble.h"

/* One device of a stage; the largest, where replicas differ. */
typedef struct {
    int first_layer, layer_count, recomputed_layers;
    int64_t parameters;
    int64_t model_bytes, activation_bytes;
    int64_t host_bytes; /* beside the device's own: pinned input and a host parameter server */
    int64_t flops;      /* useful work of one replica's step */
    int64_t recomputed_flops;
    int64_t launches, traffic_bytes; /* on a GPU */
} StageReport;

typedef struct {
    StationLayers layers;
    StageReport report;
} StationFit;

static inline int64_t cvy_stage_bytes(const StageReport *report) {
    return report->model_bytes + report->activation_bytes;
}

/* What a station holds when stage s has the layers from cuts[s] on; nothing is recomputed or deferred. */
StationLayers cvy_station_layers(const PlanRequest *request, const int *cuts, int station);

/* Plans the replica that needs most memory. */
convoy_status cvy_station_largest_worker(const PlanSetup *setup, const Station *station, WorkerPlan **out,
                                         convoy_error *err);
StageReport cvy_worker_report(const WorkerPlan *worker);

convoy_status cvy_station_measure(const PlanSetup *setup, int index, StationLayers layers, StationFit *fit,
                                  convoy_error *err);
/* Follows the job's recomputation mode. Under `auto` it recomputes the fewest layers, from
 * layers.recomputed_end up, that keep within `limit_bytes` (0 for no limit), or all if nothing does. */
convoy_status cvy_station_fit(const PlanSetup *setup, int index, StationLayers layers, int64_t limit_bytes,
                              StationFit *fit, convoy_error *err);
/* Lets the most layers, from the last one back, defer their weight gradients that keep within `limit_bytes`.
 */
convoy_status cvy_station_defer(const PlanSetup *setup, int index, int64_t limit_bytes, StationFit *fit,
                                convoy_error *err);
