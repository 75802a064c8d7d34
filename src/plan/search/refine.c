#include "plan/search/refine.h"

#include <math.h>
#include <stdlib.h>

/* Keeps the search to a fraction of a second, however many stages and chunks there are. */
static const double MOST_SIMULATED_TURNS = 2e7;

typedef struct {
    PlanSetup *setup;
    const LayerTotals *totals;
    int *cuts;
    StageCost *costs;
    double turns_left;
} Refinement;

static double step_cost(Refinement *search) {
    const PlanRequest *request = &search->setup->request;
    const int *cuts = search->cuts;
    bool recomputes = request->recompute == RECOMPUTE_ALWAYS || request->recompute == RECOMPUTE_EXCEPT_LAST;
    for (int stage = 0; stage < search->setup->training.stage_count; stage++)
        if (cuts[stage] >= cuts[stage + 1])
            return INFINITY;
    for (int stage = 0; stage < search->setup->training.stage_count; stage++) {
        search->costs[stage] = cvy_stage_cost(search->setup, search->totals, cuts[stage], cuts[stage + 1],
                                              recomputes ? cuts[stage + 1] : 0);
        if (stage > 0 && cvy_station_of_stage(request, stage) == cvy_station_of_stage(request, stage - 1))
            search->costs[stage].entry = 0;
    }
    search->turns_left -= (double)search->setup->training.stage_count * request->chunks * PHASE_COUNT;
    return cvy_timetable_time(&search->setup->training, search->costs);
}

/* Takes a layer from one stage and gives one to another. */
static void shift(int *cuts, int from, int to) {
    for (int cut = (from < to ? from : to) + 1; cut <= (from < to ? to : from); cut++)
        cuts[cut] += from < to ? -1 : 1;
}

static bool take_best_shift(Refinement *search) {
    int stages = search->setup->training.stage_count, best_from = 0, best_to = 0;
    double best = step_cost(search);
    for (int from = 0; from < stages; from++)
        for (int to = 0; to < stages && search->turns_left > 0; to++) {
            shift(search->cuts, from, to);
            double cost = step_cost(search);
            shift(search->cuts, to, from);
            if (cost < best)
                best = cost, best_from = from, best_to = to;
        }
    shift(search->cuts, best_from, best_to);
    return best_from != best_to;
}

convoy_status cvy_refine_cuts(PlanSetup *setup, const LayerTotals *totals, int *cuts, bool may_move,
                              convoy_error *err) {
    Refinement search = {setup, totals, cuts, calloc((size_t)setup->training.stage_count, sizeof(StageCost)),
                         MOST_SIMULATED_TURNS};
    if (!search.costs)
        return CVY_OUT_OF_MEMORY(err);
    while (may_move)
        may_move = take_best_shift(&search);
    step_cost(&search);
    free(search.costs);
    return CONVOY_OK;
}
