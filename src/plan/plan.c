#include "plan/plan.h"

#include <stdlib.h>

#include "plan/step/resolve.h"

/* A later candidate must be this much faster, since the earlier ones are simpler and the costs are estimates.
 */
static const double LEAST_GAIN = 0.01;

static convoy_status build(Plan *plan, StationFit *fits, WorkerPlan **workers, bool *fitting,
                           convoy_error *err) {
    PlanSetup *setup = &plan->setup;
    int stations = setup->request.stages;
    plan->report = (PlanReport){setup->request.chunks, setup->chunk_size, stations, plan->reports};
    CVY_TRY(cvy_choose_stages(setup, fits, fitting, err));
    if (!*fitting)
        return CONVOY_OK;
    for (int i = 0; i < stations; i++) {
        CVY_TRY(cvy_station_create(setup, i, &fits[i].layers, &plan->stations[i], err));
        CVY_TRY(cvy_station_largest_worker(setup, &plan->stations[i], &workers[i], err));
        plan->reports[i] = fits[i].report;
    }
    if (setup->request.evaluates)
        CVY_TRY(cvy_check_pipeline(workers, stations, LIST_EVALUATE, &plan->simulation, err));
    if (setup->request.trains)
        CVY_TRY(cvy_check_pipeline(workers, stations, LIST_TRAIN, &plan->simulation, err));
    plan->report.idle_share = plan->simulation.idle_share;
    return CONVOY_OK;
}

/* Leaves *out NULL where the candidate does not fit. */
static convoy_status plan_candidate(const PlanRequest *request, Plan **out, convoy_error *err) {
    Plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return CVY_OUT_OF_MEMORY(err);
    convoy_status status = cvy_setup_create(request, &plan->setup, err);
    size_t stations = status == CONVOY_OK ? (size_t)request->stages : 0;
    plan->stations = calloc(stations + 1, sizeof *plan->stations);
    plan->reports = calloc(stations + 1, sizeof *plan->reports);
    StationFit *fits = calloc(stations + 1, sizeof *fits);
    WorkerPlan **workers = calloc(stations + 1, sizeof *workers);
    bool fitting = false;
    if (status == CONVOY_OK)
        status = plan->stations && plan->reports && fits && workers
                     ? build(plan, fits, workers, &fitting, err)
                     : CVY_OUT_OF_MEMORY(err);
    for (size_t i = 0; workers && i < stations; i++)
        cvy_worker_plan_destroy(workers[i]);
    free(workers);
    free(fits);
    /* These were only borrowed. */
    plan->setup.request.backend = NULL;
    plan->setup.request.balance = NULL;
    plan->setup.request.cost_factors = NULL;
    if (status == CONVOY_OK && fitting)
        *out = plan;
    else
        cvy_plan_destroy(plan);
    return status;
}

static int recomputed_layers(const Plan *plan) {
    int count = 0;
    for (int i = 0; i < plan->report.stage_count; i++)
        count += plan->reports[i].recomputed_layers;
    return count;
}

/* A GPU saves a launch for each convolution by a 16-bit copy of the weights, but it is not worth recomputing
 * for. */
static convoy_status try_casting_filters_once(PlanRequest request, Plan **best, convoy_error *err) {
    if (!request.trains || request.backend->ops->uses_host_memory ||
        (*best)->setup.request.dtype == DTYPE_F32)
        return CONVOY_OK;
    Plan *plan = NULL;
    request.schedule = (*best)->setup.request.schedule;
    request.scope = (*best)->setup.request.scope;
    request.casts_filters_once = true;
    convoy_status status = plan_candidate(&request, &plan, err);
    if (status != CONVOY_ERROR_UNSUPPORTED) /* some kernel takes only fp32 filters */
        CVY_TRY(status);
    bool is_better = plan && recomputed_layers(plan) <= recomputed_layers(*best);
    cvy_plan_destroy(is_better ? *best : plan);
    *best = is_better ? plan : *best;
    return CONVOY_OK;
}

convoy_status cvy_plan_create(const PlanRequest *request, Plan **out, convoy_error *err) {
    PlanRequest candidates[MAX_CANDIDATES];
    Plan *best = NULL;
    convoy_status status = CONVOY_OK;
    for (int i = 0, count = cvy_list_candidates(request, candidates); i < count && status == CONVOY_OK; i++) {
        Plan *plan = NULL;
        status = plan_candidate(&candidates[i], &plan, err);
        while (plan && !recomputed_layers(plan) && i + 1 < count &&
               candidates[i + 1].schedule == candidates[i].schedule)
            i++;
        bool is_better = plan && (!best || plan->simulation.cost < best->simulation.cost * (1 - LEAST_GAIN));
        cvy_plan_destroy(is_better ? best : plan);
        best = is_better ? plan : best;
    }
    if (status == CONVOY_OK && best)
        status = try_casting_filters_once(*request, &best, err);
    if (status != CONVOY_OK)
        cvy_plan_destroy(best);
    *out = status == CONVOY_OK ? best : NULL;
    return status != CONVOY_OK || best ? status : cvy_plan_refuse(request, err);
}

void cvy_plan_destroy(Plan *plan) {
    if (!plan)
        return;
    for (int i = 0; i < plan->report.stage_count; i++)
        cvy_station_release(&plan->stations[i]);
    cvy_setup_release(&plan->setup);
    free(plan->simulation.turns.items);
    free(plan->stations);
    free(plan->reports);
    free(plan);
}

const PlanReport *cvy_plan_report(const Plan *plan) {
    return &plan->report;
}
