/* Dynamic programming picks the best cuts by lower bounds; those stages are then compiled, and their true
 * costs replace the bounds. Once every chosen stage is a compiled one, no other choice can be better. */
#include "plan/search/split.h"

#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "plan/search/layer_costs.h"
#include "plan/step/schedule.h"

typedef struct {
    int stage;
    StationFit fit;
    double flops; /* infinite where it does not fit */
} Compiled;

typedef struct {
    const PlanSetup *setup;
    int layers, stages;
    int64_t limit_bytes;
    LayerTotals *totals;
    CVY_ARRAY(Compiled) compiled;
    double *best;      /* [stage][end layer]: the best score of the stages up to this one */
    int *first_layers; /* likewise: where this one then begins */
} Search;

typedef struct {
    double flops;
    int recomputed_layers;
} Bound;

static double bytes_bound(const Search *search, int first, int end, int recomputed, double images) {
    const LayerTotals *totals = search->totals;
    /* Whether a layer's output is kept depends on its readers, so leave out the layers at either border. */
    int kept_end = (int)cvy_max(first, first + recomputed - 1),
        stashed_end = (int)cvy_max(first + recomputed, end - 1);
    double stash = totals[kept_end].stash_bytes[1] - totals[first].stash_bytes[1] +
                   totals[stashed_end].stash_bytes[0] - totals[first + recomputed].stash_bytes[0];
    return totals[end].model_bytes - totals[first].model_bytes + images * stash;
}

static Bound estimate(const Search *search, int first, int end, double images_in_flight) {
    const PlanRequest *request = &search->setup->request;
    const LayerTotals *totals = search->totals;
    int most = request->recompute == RECOMPUTE_NEVER ? 0 : end - first;
    int recomputed = request->recompute == RECOMPUTE_AUTO ? 0 : most;
    while (search->limit_bytes &&
           bytes_bound(search, first, end, recomputed, images_in_flight) > (double)search->limit_bytes)
        if (++recomputed > most)
            return (Bound){INFINITY};
    int spared = request->recompute == RECOMPUTE_EXCEPT_LAST
                     ? cvy_chunk_images(search->setup, request->chunks - 1)
                     : 0;
    return (Bound){request->batch * (totals[end].flops - totals[first].flops) +
                       (request->batch - spared) *
                           (totals[first + recomputed].recomputed_flops - totals[first].recomputed_flops),
                   recomputed};
}

static double images_in_flight(const Search *search, int stage) {
    const PlanRequest *request = &search->setup->request;
    if (!request->trains)
        return 0;
    const TurnList *list = &search->setup->training.stations[stage];
    int open = 0, chunks = 0;
    for (int64_t i = 0; i < list->turns.count; i++) {
        open +=
            (list->turns.items[i].phase == PHASE_FORWARD) - (list->turns.items[i].phase == PHASE_BACKWARD);
        chunks = (int)cvy_max(chunks, open);
    }
    return (double)cvy_min((int64_t)chunks * search->setup->chunk_size, request->batch);
}

static const Compiled *find_compiled(const Search *search, int stage, int first, int end) {
    for (int64_t i = 0; i < search->compiled.count; i++) {
        const Compiled *known = &search->compiled.items[i];
        if (known->stage == stage && known->fit.layers.stages[0].begin == first &&
            known->fit.layers.stages[0].end == end)
            return known;
    }
    return NULL;
}

/* A stage costs no less than a part of it did. */
static double stage_flops(const Search *search, int stage, int first, int end, double images) {
    double flops = estimate(search, first, end, images).flops;
    for (int64_t i = 0; i < search->compiled.count && isfinite(flops); i++) {
        const Compiled *known = &search->compiled.items[i];
        if (known->stage == stage && known->fit.layers.stages[0].begin >= first &&
            known->fit.layers.stages[0].end <= end)
            flops = fmax(flops, known->flops);
    }
    return flops;
}

/* Without a ceiling, minimizes the slowest stage. With one, evens out the stages that stay below it. */
static double solve(Search *search, double ceiling) {
    int columns = search->layers + 1;
    for (int stage = 0; stage < search->stages; stage++) {
        double images = images_in_flight(search, stage);
        for (int end = stage + 1; end <= search->layers; end++) {
            double *best = &search->best[stage * columns + end];
            *best = INFINITY;
            for (int first = stage == 0 ? 0 : end - 1; first >= stage; first--) {
                double before = stage == 0 ? 0 : search->best[(stage - 1) * columns + first];
                double flops = isfinite(before) ? stage_flops(search, stage, first, end, images) : INFINITY;
                double score = isinf(ceiling)     ? fmax(before, flops)
                               : flops <= ceiling ? before + flops * flops
                                                  : INFINITY;
                if (score < *best) {
                    *best = score;
                    search->first_layers[stage * columns + end] = first;
                }
            }
        }
    }
    return search->best[search->stages * columns - 1];
}

/* Compiles the chosen stages that are new, and says whether there were any. */
static convoy_status confirm(Search *search, StationFit *fits, bool *learned, convoy_error *err) {
    *learned = false;
    for (int stage = search->stages - 1, end = search->layers; stage >= 0;
         end = fits[stage--].report.first_layer) {
        int first = search->first_layers[stage * (search->layers + 1) + end];
        const Compiled *known = find_compiled(search, stage, first, end);
        if (known) {
            fits[stage] = known->fit;
            continue;
        }
        StationLayers layers = {
            1,
            {{first, end}},
            first + estimate(search, first, end, images_in_flight(search, stage)).recomputed_layers};
        CVY_TRY(cvy_station_fit(search->setup, stage, layers, search->limit_bytes, &fits[stage], err));
        const StageReport *report = &fits[stage].report;
        bool fits_limit = !search->limit_bytes || cvy_stage_bytes(report) <= search->limit_bytes;
        if (!CVY_PUSH(search->compiled,
                      (Compiled){stage, fits[stage],
                                 fits_limit ? (double)(report->flops + report->recomputed_flops) : INFINITY}))
            return CVY_OUT_OF_MEMORY(err);
        *learned = true;
    }
    return CONVOY_OK;
}

convoy_status cvy_find_split(const PlanSetup *setup, int64_t limit_bytes, StationFit *fits, bool *found,
                             convoy_error *err) {
    Search search = {setup, cvy_model_layer_count(setup->request.model), setup->request.stages, limit_bytes};
    size_t cells = (size_t)search.stages * ((size_t)search.layers + 1);
    search.best = calloc(cells, sizeof *search.best);
    search.first_layers = calloc(cells, sizeof *search.first_layers);
    convoy_status status = search.best && search.first_layers ? cvy_layer_totals(setup, &search.totals, err)
                                                              : CVY_OUT_OF_MEMORY(err);
    for (bool learned = true; learned && status == CONVOY_OK;) {
        double slowest = solve(&search, INFINITY);
        *found = isfinite(slowest);
        if (!*found)
            break;
        solve(&search, slowest);
        status = confirm(&search, fits, &learned, err);
    }
    free(search.totals);
    free(search.compiled.items);
    free(search.best);
    free(search.first_layers);
    return status;
}
