/* Turns a model and a layout into instruction lists and memory sizes, without allocating a tensor. */
#pragma once

#include "plan/search/candidates.h"
#include "plan/step/checker.h"

typedef struct {
    int chunks, chunk_size; /* as torch.chunk gives them */
    int stage_count;
    const StageReport *stages;
    double idle_share; /* of a step, simulated from the stages' estimated costs */
} PlanReport;

/* Each worker makes its own lists from its station. */
typedef struct {
    PlanSetup setup;
    Station *stations;
    StageReport *reports;
    PlanReport report;
    Simulation simulation; /* of training, if it trains */
} Plan;

/* Of the schedules and scopes that the request leaves open, takes the fastest that fits.
 * CONVOY_ERROR_MEMORY names what is needed and options that would fit; CONVOY_ERROR_USAGE the valid values.
 */
convoy_status cvy_plan_create(const PlanRequest *request, Plan **out, convoy_error *err);
void cvy_plan_destroy(Plan *plan);
const PlanReport *cvy_plan_report(const Plan *plan);
