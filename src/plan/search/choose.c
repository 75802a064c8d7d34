#include "plan/search/choose.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "plan/search/refine.h"
#include "plan/search/split.h"

enum { SHARED_RECOMPUTE_STEPS = 8 };

static int64_t peak_bytes(const PlanRequest *request, const StationFit *fits) {
    int64_t peak = 0;
    for (int i = 0; i < request->stages; i++)
        peak = cvy_max(peak, cvy_stage_bytes(&fits[i].report));
    return peak;
}

int64_t cvy_needed_bytes(const PlanRequest *request, const StationFit *fits) {
    int64_t sum = 0;
    for (int i = 0; i < request->stages; i++)
        sum += cvy_stage_bytes(&fits[i].report);
    return request->limit_is_shared ? sum : peak_bytes(request, fits);
}

typedef struct {
    PlanSetup *setup;
    LayerTotals *totals;
    int64_t limit_bytes; /* of one station; 0 for none */
    int *cuts;
    StationFit *fits;
} CutChoice;

static bool is_timed(const PlanRequest *request) {
    return request->trains && request->stages > 1 && cvy_schedule(request->schedule)->overlaps_transfers;
}

static convoy_status fit_all(const CutChoice *choice, bool may_move, convoy_error *err) {
    const PlanRequest *request = &choice->setup->request;
    if (is_timed(request))
        CVY_TRY(cvy_refine_cuts(choice->setup, choice->totals, choice->cuts, may_move, err));
    for (int i = 0; i < request->stages; i++)
        CVY_TRY(cvy_station_fit(choice->setup, i, cvy_station_layers(request, choice->cuts, i),
                                choice->limit_bytes, &choice->fits[i], err));
    return CONVOY_OK;
}

static int count_recomputed(const CutChoice *choice) {
    int count = 0;
    for (int i = 0; i < choice->setup->request.stages; i++)
        count += choice->fits[i].report.recomputed_layers;
    return count;
}

/* Starts from equal stages. Only stations of one stage can be cut with an eye to their memory. Cuts that the
 * timetable prefers are then taken unless they cost memory that is not there. `saved` has room for the cuts.
 */
static convoy_status search_cuts(const CutChoice *choice, int *saved, bool *found, convoy_error *err) {
    const PlanRequest *request = &choice->setup->request;
    int64_t limit = request->virtual_stages == 1 ? choice->limit_bytes : 0;
    CVY_TRY(cvy_find_split(choice->setup, choice->totals, limit, choice->cuts, choice->fits, found, err));
    if (*found && (!limit || is_timed(request)))
        CVY_TRY(fit_all(choice, false, err));
    if (!*found || !is_timed(request))
        return CONVOY_OK;

    size_t cut_bytes = (size_t)cvy_stage_count(request) * sizeof *saved;
    int recomputed = count_recomputed(choice);
    int64_t allowed =
        cvy_schedule(request->schedule)->keeps_peak ? peak_bytes(request, choice->fits) : choice->limit_bytes;
    memcpy(saved, choice->cuts, cut_bytes);
    CVY_TRY(fit_all(choice, true, err));
    if (count_recomputed(choice) <= recomputed && (!allowed || peak_bytes(request, choice->fits) <= allowed))
        return CONVOY_OK;
    memcpy(choice->cuts, saved, cut_bytes);
    return fit_all(choice, false, err);
}

static convoy_status cut_and_fit(PlanSetup *setup, int64_t limit_bytes, StationFit *fits, bool *found,
                                 convoy_error *err) {
    const PlanRequest *request = &setup->request;
    int stages = cvy_stage_count(request);
    int *cuts = calloc(2 * (size_t)stages + 1, sizeof *cuts);
    if (!cuts)
        return CVY_OUT_OF_MEMORY(err);
    for (int i = 0; i < request->balance_count; i++)
        cuts[i + 1] = cuts[i] + request->balance[i];
    cuts[stages] = cvy_model_layer_count(request->model);
    *found = true;
    bool is_given = stages == 1 || request->balance_count > 0;
    CutChoice choice = {setup, NULL, limit_bytes, cuts, fits};
    convoy_status status =
        !is_given || is_timed(request) ? cvy_layer_totals(setup, &choice.totals, err) : CONVOY_OK;
    if (status == CONVOY_OK)
        status =
            is_given ? fit_all(&choice, false, err) : search_cuts(&choice, cuts + stages + 1, found, err);
    free(choice.totals);
    free(cuts);
    return status;
}

/* The end of a station's first `count` layers. */
static int end_of_first(const StationLayers *layers, int64_t count) {
    const Interval *stage = layers->stages;
    for (; count > stage->end - stage->begin; stage++)
        count -= stage->end - stage->begin;
    return (int)(stage->begin + count);
}

/* Stations that share a memory gain nothing from moving a cut, so they recompute a growing part alike. */
static convoy_status recompute_together(const PlanSetup *setup, StationFit *fits, convoy_error *err) {
    const PlanRequest *request = &setup->request;
    for (int step = 1;
         step <= SHARED_RECOMPUTE_STEPS && cvy_needed_bytes(request, fits) > request->memory_limit_bytes;
         step++)
        for (int i = 0; i < request->stages; i++) {
            StationLayers layers = fits[i].layers;
            layers.recomputed_end = end_of_first(
                &layers, cvy_ceil_div((int64_t)fits[i].report.layer_count * step, SHARED_RECOMPUTE_STEPS));
            CVY_TRY(cvy_station_measure(setup, i, layers, &fits[i], err));
        }
    return CONVOY_OK;
}

/* A deferred weight gradient keeps its operands alive, recomputed ones too, so each station defers as much as
 * its memory allows. Where the user asked for recomputation, or the schedule promises it, that is the present
 * peak. */
static convoy_status defer_weight_gradients(const PlanSetup *setup, StationFit *fits, convoy_error *err) {
    const PlanRequest *request = &setup->request;
    int64_t peak = peak_bytes(request, fits),
            limit = request->memory_limit_bytes ? request->memory_limit_bytes : INT64_MAX;
    bool keeps_peak = cvy_schedule(request->schedule)->keeps_peak || request->recompute == RECOMPUTE_ALWAYS ||
                      request->recompute == RECOMPUTE_EXCEPT_LAST;
    for (int i = request->stages - 1; i >= 0; i--) {
        int64_t room = limit - (request->limit_is_shared
                                    ? cvy_needed_bytes(request, fits) - cvy_stage_bytes(&fits[i].report)
                                    : 0);
        CVY_TRY(cvy_station_defer(setup, i, keeps_peak ? cvy_min(room, peak) : room, &fits[i], err));
    }
    return CONVOY_OK;
}

convoy_status cvy_choose_stages(PlanSetup *setup, StationFit *fits, bool *fitting, convoy_error *err) {
    const PlanRequest *request = &setup->request;
    int64_t limit = request->memory_limit_bytes;
    bool shared = request->limit_is_shared && request->stages > 1;
    CVY_TRY(cut_and_fit(setup, shared ? 0 : limit, fits, fitting, err));
    if (shared && limit && request->recompute == RECOMPUTE_AUTO)
        CVY_TRY(recompute_together(setup, fits, err));
    *fitting = *fitting && (!limit || cvy_needed_bytes(request, fits) <= limit);
    bool defers = *fitting && request->trains && cvy_schedule(request->schedule)->splits_backward;
    return defers ? defer_weight_gradients(setup, fits, err) : CONVOY_OK;
}
