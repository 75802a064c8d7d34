/* Dynamic programming picks the best cuts by lower bounds; those stages are then compiled, and the
 * recomputation that they really need replaces the bounds. Once every chosen stage is a compiled one, no
 * other choice can be better. */
#include "plan/search/split.h"

#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "ir/model.h"

typedef struct {
    int stage;
    StationFit fit;
    double surcharge; /* what its recomputation costs; infinite where it does not fit */
} Compiled;

typedef struct {
    const PlanSetup *setup;
    int layers, stages;
    int64_t limit_bytes;
    const LayerTotals *totals;
    CVY_ARRAY(Compiled) compiled;
    double *best;      /* [stage][end layer]: the best score of the stages up to this one */
    int *first_layers; /* likewise: where this one then begins */
} Search;

static double bytes_bound(const Search *search, int first, int end, int recomputed, double images) {
    const LayerTotals *totals = search->totals;
    /* Whether a layer's output is kept depends on its readers, so leave out the layers at either border. */
    int kept_end = (int)cvy_max(first, first + recomputed - 1),
        stashed_end = (int)cvy_max(first + recomputed, end - 1);
    kept_end = search->setup->request.scope == SCOPE_LAYER ? kept_end : first;
    double stash = totals[kept_end].stash_bytes[1] - totals[first].stash_bytes[1] +
                   totals[stashed_end].stash_bytes[0] - totals[first + recomputed].stash_bytes[0];
    return totals[end].model_bytes - totals[first].model_bytes + images * stash;
}

/* How many layers the stage must at least recompute, or -1 where it cannot fit. */
static int least_recomputed(const Search *search, int first, int end, double images_in_flight) {
    const PlanRequest *request = &search->setup->request;
    int most = request->recompute == RECOMPUTE_NEVER ? 0 : end - first;
    int recomputed = request->recompute == RECOMPUTE_AUTO ? 0 : most;
    while (search->limit_bytes &&
           bytes_bound(search, first, end, recomputed, images_in_flight) > (double)search->limit_bytes)
        if (++recomputed > most)
            return -1;
    return recomputed;
}

static double images_in_flight(const Search *search, int stage) {
    const PlanRequest *request = &search->setup->request;
    if (!request->trains || !search->limit_bytes)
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

/* A stage recomputes no less than a part of it did. */
static double stage_load(const Search *search, int stage, int first, int end, double images) {
    int recomputed = least_recomputed(search, first, end, images);
    if (recomputed < 0)
        return INFINITY;
    double plain = cvy_stage_load(search->setup, search->totals, first, end, 0);
    double load = cvy_stage_load(search->setup, search->totals, first, end, first + recomputed);
    for (int64_t i = 0; i < search->compiled.count; i++) {
        const Compiled *known = &search->compiled.items[i];
        const Interval *part = known->fit.layers.stages;
        if (known->stage == stage && part->begin >= first && part->end <= end)
            load = fmax(load, plain + known->surcharge);
    }
    return load;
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
                double load = isfinite(before) ? stage_load(search, stage, first, end, images) : INFINITY;
                double score = isinf(ceiling)    ? fmax(before, load)
                               : load <= ceiling ? before + load * load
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

static void read_cuts(const Search *search, int *cuts) {
    cuts[search->stages] = search->layers;
    for (int stage = search->stages - 1; stage >= 0; stage--)
        cuts[stage] = search->first_layers[stage * (search->layers + 1) + cuts[stage + 1]];
}

/* Compiles the chosen stages that are new, and says whether there were any. */
static convoy_status confirm(Search *search, const int *cuts, StationFit *fits, bool *learned,
                             convoy_error *err) {
    const PlanSetup *setup = search->setup;
    for (int stage = 0; stage < search->stages; stage++) {
        int first = cuts[stage], end = cuts[stage + 1];
        const Compiled *known = find_compiled(search, stage, first, end);
        if (known) {
            fits[stage] = known->fit;
            continue;
        }
        StationLayers layers = cvy_station_layers(&setup->request, cuts, stage);
        layers.recomputed_end += least_recomputed(search, first, end, images_in_flight(search, stage));
        CVY_TRY(cvy_station_fit(setup, stage, layers, search->limit_bytes, &fits[stage], err));
        double surcharge =
            cvy_stage_load(setup, search->totals, first, end, fits[stage].layers.recomputed_end) -
            cvy_stage_load(setup, search->totals, first, end, 0);
        bool is_within_limit = cvy_stage_bytes(&fits[stage].report) <= search->limit_bytes;
        if (!CVY_PUSH(search->compiled,
                      (Compiled){stage, fits[stage], is_within_limit ? surcharge : INFINITY}))
            return CVY_OUT_OF_MEMORY(err);
        *learned = true;
    }
    return CONVOY_OK;
}

convoy_status cvy_find_split(const PlanSetup *setup, const LayerTotals *totals, int64_t limit_bytes,
                             int *cuts, StationFit *fits, bool *found, convoy_error *err) {
    Search search = {setup, cvy_model_layer_count(setup->request.model), cvy_stage_count(&setup->request),
                     limit_bytes, totals};
    size_t cells = (size_t)search.stages * ((size_t)search.layers + 1);
    search.best = calloc(cells, sizeof *search.best);
    search.first_layers = calloc(cells, sizeof *search.first_layers);
    convoy_status status = search.best && search.first_layers ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    for (bool learned = true; learned && status == CONVOY_OK;) {
        double slowest = solve(&search, INFINITY);
        *found = isfinite(slowest);
        if (!*found)
            break;
        solve(&search, slowest);
        read_cuts(&search, cuts);
        learned = false;
        if (limit_bytes)
            status = confirm(&search, cuts, fits, &learned, err);
    }
    free(search.compiled.items);
    free(search.best);
    free(search.first_layers);
    return status;
}
