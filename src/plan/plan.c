#include "plan/plan.h"

#include <stdlib.h>

#include "plan/step/checker.h"
#include "plan/step/setup.h"

static convoy_status build(Plan *plan, StageFit *fits, WorkerPlan **workers, convoy_error *err) {
    const PlanSetup *setup = &plan->setup;
    int stages = setup->request.stages;
    CVY_TRY(cvy_choose_stages(setup, fits, err));
    for (int i = 0; i < stages; i++) {
        CVY_TRY(cvy_stage_create(setup, i, fits[i].layers, &plan->stages[i], err));
        CVY_TRY(cvy_stage_largest_worker(setup, &plan->stages[i], &workers[i], err));
        plan->reports[i] = fits[i].report;
    }
    plan->report = (PlanReport){setup->request.chunks, setup->chunk_size, stages, plan->reports};
    if (setup->request.evaluates)
        CVY_TRY(cvy_check_pipeline(workers, stages, LIST_EVALUATE, &plan->report.idle_share, err));
    if (setup->request.trains)
        CVY_TRY(cvy_check_pipeline(workers, stages, LIST_TRAIN, &plan->report.idle_share, err));
    return CONVOY_OK;
}

convoy_status cvy_plan_create(const PlanRequest *request, Plan **out, convoy_error *err) {
    PlanSetup setup;
    *out = NULL;
    CVY_TRY(cvy_setup_resolve(request, &setup, err));
    size_t stages = (size_t)request->stages;
    Plan *plan = malloc(sizeof *plan);
    if (!plan)
        return CVY_OUT_OF_MEMORY(err);
    *plan = (Plan){setup, calloc(stages, sizeof *plan->stages), calloc(stages, sizeof *plan->reports)};
    StageFit *fits = calloc(stages, sizeof *fits);
    WorkerPlan **workers = calloc(stages, sizeof *workers);
    convoy_status status = plan->stages && plan->reports && fits && workers ? build(plan, fits, workers, err)
                                                                            : CVY_OUT_OF_MEMORY(err);
    for (size_t i = 0; workers && i < stages; i++)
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
    for (int i = 0; plan->stages && i < plan->setup.request.stages; i++)
        cvy_stage_release(&plan->stages[i]);
    free(plan->stages);
    free(plan->reports);
    free(plan);
}

const PlanReport *cvy_plan_report(const Plan *plan) {
    return &plan->report;
}
