/* Makes a worker's arenas and lists. */
#pragma once

#include "plan/step/worker.h"

/* The back end that updates on the host side: `cpu`, on one thread. */
convoy_status cvy_host_backend_open(bool plan_only, Backend **out, convoy_error *err);

convoy_status cvy_worker_plan_create(const PlanSetup *setup, const Station *station, int replica,
                                     const Backend *backend, WorkerPlan **out, convoy_error *err);
void cvy_worker_plan_destroy(WorkerPlan *worker);
