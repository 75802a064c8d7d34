#include "plan/plan.h"

#include <stdlib.h>

#include "plan/step/checker.h"
#include "plan/step/resolve.h"
#include "plan/step/setup.h"

static convoy_status build(Plan *plan, StationFit *fits, WorkerPlan **workers, convoy_error *err) {
    const PlanSetup *setup = &plan->setup;
    int stages = setup->request.stages;
    plan->report = (PlanReport){setup->request.chunks, setup->chunk_size, stages, plan->reports};
    CVY_TRY(cvy_choose_stages(setup, fits, err));
    for (int i = 0; i < stages; i++) {
        CVY_TRY(cvy_station_create(setup, i, &fits[i].layers, &plan->stations[i], err));
        CVY_TRY(cvy_station_largest_worker(setup, &plan->stations[i], &workers[i], err));
        plan->reports[i] = fits[i].report;
    }
    if (setup->request.evaluates)
        CVY_TRY(cvy_check_pipeline(workers, stages, LIST_EVALUATE, &plan->report.idle_share, err));
    if (setup->request.trains)
        CVY_TRY(cvy_check_pipeline(workers, stages, LIST_TRAIN, &plan->report.idle_share, err));
    return CONVOY_OK;
}

convoy_status cvy_plan_create(const PlanRequest *request, Plan **out, convoy_error *err) {
    Plan *plan = calloc(1, sizeof *plan);
    *out = NULL;
    if (!plan)
        return CVY_OUT_OF_MEMORY(err);
    convoy_status status = cvy_setup_create(request, &plan->setup, err);
    size_t stations = status == CONVOY_OK ? (size_t)request->stages : 0;
    plan->stations = calloc(stations + 1, sizeof *plan->stations);
    plan->reports = calloc(stations + 1, sizeof *plan->reports);
    StationFit *fits = calloc(stations + 1, sizeof *fits);
    WorkerPlan **workers = calloc(stations + 1, sizeof *workers);
    if (status == CONVOY_OK)
        status = plan->stations && plan->reports && fits && workers ? build(plan, fits, workers, err)
                                                                    : CVY_OUT_OF_MEMORY(err);
    for (size_t i = 0; workers && i < stations; i++)
        cvy_worker_plan_destroy(workers[i]);
    free(workers);
    free(fits);
    /* Both were only borrowed. */
    plan->setup.request.backend = NULL;
    plan->setup.request.balance = NULL;
    if (status == CONVOY_OK)
        *out = plan;
    else
        cvy_plan_destroy(plan);
    return status;
}

void cvy_plan_destroy(Plan *plan) {
    if (!plan)
        return;
    for (int i = 0; i < plan->report.stage_count; i++)
        cvy_station_release(&plan->stations[i]);
    cvy_setup_release(&plan->setup);
    free(plan->stations);
    free(plan->reports);
    free(plan);
}

const PlanReport *cvy_plan_report(const Plan *plan) {
    return &plan->report;
}
