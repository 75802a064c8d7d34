#include "plan/search/choose.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "plan/search/split.h"
#include "plan/step/resolve.h"
#include "plan/step/setup.h"

enum { SHARED_RECOMPUTE_STEPS = 8 };

static int64_t needed_bytes(const PlanRequest *request, const StationFit *fits) {
    int64_t needed = 0;
    for (int i = 0; i < request->stages; i++) {
        int64_t bytes = cvy_stage_bytes(&fits[i].report);
        needed = request->limit_is_shared ? needed + bytes : cvy_max(needed, bytes);
    }
    return needed;
}

static convoy_status cut_and_fit(const PlanSetup *setup, int64_t limit_bytes, StationFit *fits, bool *found,
                                 convoy_error *err) {
    const PlanRequest *request = &setup->request;
    if (request->stages > 1 && request->balance_count == 0)
        return cvy_find_split(setup, limit_bytes, fits, found, err);
    for (int i = 0, first = 0; i < request->stages; first += fits[i++].report.layer_count) {
        int end =
            request->balance_count ? first + request->balance[i] : cvy_model_layer_count(request->model);
        CVY_TRY(
            cvy_station_fit(setup, i, (StationLayers){1, {{first, end}}, first}, limit_bytes, &fits[i], err));
    }
    *found = true;
    return CONVOY_OK;
}

/* Stages that share a memory gain nothing from moving a cut, so they recompute a growing part alike. */
static convoy_status recompute_together(const PlanSetup *setup, StationFit *fits, convoy_error *err) {
    const PlanRequest *request = &setup->request;
    for (int step = 1;
         step <= SHARED_RECOMPUTE_STEPS && needed_bytes(request, fits) > request->memory_limit_bytes; step++)
        for (int i = 0; i < request->stages; i++) {
            StationLayers layers = fits[i].layers;
            layers.recomputed_end =
                fits[i].report.first_layer +
                (int)cvy_ceil_div((int64_t)fits[i].report.layer_count * step, SHARED_RECOMPUTE_STEPS);
            CVY_TRY(cvy_station_measure(setup, i, layers, &fits[i], err));
        }
    return CONVOY_OK;
}

static convoy_status try_stages(const PlanSetup *setup, StationFit *fits, bool *fitting, convoy_error *err) {
    const PlanRequest *request = &setup->request;
    int64_t limit = request->memory_limit_bytes;
    bool shared = request->limit_is_shared && request->stages > 1;
    CVY_TRY(cut_and_fit(setup, shared ? 0 : limit, fits, fitting, err));
    if (shared && limit && request->recompute == RECOMPUTE_AUTO)
        CVY_TRY(recompute_together(setup, fits, err));
    *fitting = *fitting && (!limit || needed_bytes(request, fits) <= limit);
    return CONVOY_OK;
}

convoy_status cvy_plan_check_fit(const PlanRequest *request, convoy_error *err) {
    /* Every device holds its weights, and its gradients if it trains them; that alone may settle it. */
    int64_t least = convoy_model_parameters(request->model) * (int64_t)sizeof(float) *
                    (request->trains && !request->freeze_body ? 2 : 1);
    PlanSetup setup;
    convoy_status status = cvy_setup_create(request, &setup, err);
    bool fitting = status == CONVOY_OK &&
                   (!request->memory_limit_bytes ||
                    least / (request->limit_is_shared ? 1 : request->stages) <= request->memory_limit_bytes);
    if (fitting) {
        StationFit *fits = calloc((size_t)request->stages, sizeof *fits);
        status = fits ? try_stages(&setup, fits, &fitting, err) : CVY_OUT_OF_MEMORY(err);
        free(fits);
    }
    cvy_setup_release(&setup);
    if (status == CONVOY_OK && !fitting)
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY, "%s does not fit in %s; raise --memory-limit or --stages",
                        convoy_model_name(request->model), cvy_bytes_text(request->memory_limit_bytes).text);
    return status;
}

typedef struct {
    char text[256];
} Advice;

static bool advise_if_it_fits(Advice *advice, const PlanRequest *request, const char *flag, int value) {
    if (cvy_plan_check_fit(request, NULL) != CONVOY_OK)
        return false;
    size_t length = strlen(advice->text);
    snprintf(advice->text + length, sizeof advice->text - length, value ? "%s%s %d" : "%s%s",
             length ? ", or " : "", flag, value);
    return true;
}

/* Each option is planned before it is named. */
static Advice find_advice(const PlanSetup *setup) {
    Advice advice = {""};
    PlanRequest trial = setup->request;
    trial.recompute = RECOMPUTE_AUTO;
    if (setup->request.recompute != RECOMPUTE_AUTO && trial.trains)
        advise_if_it_fits(&advice, &trial, "--recompute auto", 0);

    /* Where full recomputation fits, `auto` does, and this spares the search for the least. */
    PlanRequest base = setup->request;
    base.recompute = base.recompute == RECOMPUTE_AUTO ? RECOMPUTE_ALWAYS : base.recompute;
    for (trial = base; trial.chunks < cvy_min(trial.batch, MAX_CHUNKS);) {
        trial.chunks = (int)cvy_min(2 * (int64_t)trial.chunks, cvy_min(trial.batch, MAX_CHUNKS));
        if (advise_if_it_fits(&advice, &trial, "--chunks", trial.chunks))
            break;
    }
    for (trial = base; trial.batch / 2 >= trial.chunks;) {
        trial.batch /= 2;
        if (advise_if_it_fits(&advice, &trial, "--batch", trial.batch))
            break;
    }
    int layers = cvy_model_layer_count(base.model);
    for (trial = base; !trial.limit_is_shared && trial.stages < layers;) {
        trial.stages = (int)cvy_min(2 * (int64_t)trial.stages, layers);
        trial.balance_count = 0;
        trial.chunks = base.chunks > 1 ? base.chunks : 0;
        if (advise_if_it_fits(&advice, &trial, "--stages", trial.stages))
            break;
    }
    return advice;
}

convoy_status cvy_choose_stages(const PlanSetup *setup, StationFit *fits, convoy_error *err) {
    bool fitting;
    CVY_TRY(try_stages(setup, fits, &fitting, err));
    if (fitting)
        return CONVOY_OK;
    const PlanRequest *request = &setup->request;
    PlanSetup unlimited = *setup;
    if (request->recompute == RECOMPUTE_AUTO)
        unlimited.request.recompute = RECOMPUTE_ALWAYS;
    CVY_TRY(cut_and_fit(&unlimited, 0, fits, &fitting, err));
    Advice advice = find_advice(setup);
    return CVY_FAIL(
        err, CONVOY_ERROR_MEMORY, "%s with --batch %d needs %s of memory%s, but %s is available; %s%s",
        convoy_model_name(request->model), request->batch, cvy_bytes_text(needed_bytes(request, fits)).text,
        request->stages > 1 && !request->limit_is_shared ? " on its largest stage" : "",
        cvy_bytes_text(request->memory_limit_bytes).text,
        *advice.text ? "it fits with " : "use a smaller model or image size, or devices with more memory",
        advice.text);
}

convoy_status cvy_plan_largest_batch(const PlanRequest *request, int *batch, convoy_error *err) {
    PlanRequest trial = *request;
    trial.recompute = trial.recompute == RECOMPUTE_AUTO ? RECOMPUTE_ALWAYS : trial.recompute;
    int smallest = (int)cvy_max(request->chunks, 1), fitting = 0, too_large = MAX_BATCH + 1;
    for (trial.batch = smallest; too_large - fitting > 1;) {
        convoy_status status = cvy_plan_check_fit(&trial, err);
        /* A batch may be too small for batch norm, or too large for a kernel, while another one works. */
        if (status == CONVOY_ERROR_USAGE && (fitting || trial.batch < 8 * smallest * request->stages)) {
            trial.batch++;
            if (trial.batch >= too_large)
                break;
            continue;
        }
        if (status != CONVOY_OK && !fitting)
            return status;
        *(status == CONVOY_OK ? &fitting : &too_large) = trial.batch;
        trial.batch = (int)cvy_min(2 * (int64_t)fitting, (fitting + too_large) / 2);
    }
    *batch = fitting;
    return CONVOY_OK;
}
