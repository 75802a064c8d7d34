#include "plan/search/candidates.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "plan/step/resolve.h"

static bool is_open(const PlanRequest *request, ScheduleKind kind) {
    if (request->schedule != SCHEDULE_AUTO)
        return kind == request->schedule;
    PlanRequest trial = *request;
    PlanSetup setup;
    trial.schedule = kind;
    bool can_run = cvy_setup_create(&trial, &setup, NULL) == CONVOY_OK;
    /* Speed is no reason to cut the batch finer than batch norm can bear. */
    if (can_run && !request->chunks && setup.request.chunks > 1)
        can_run = cvy_chunk_images(&setup, setup.request.chunks - 1) >= request->least_chunk_images;
    cvy_setup_release(&setup);
    return can_run;
}

int cvy_list_candidates(const PlanRequest *request, PlanRequest candidates[MAX_CANDIDATES]) {
    bool weighs_scopes = request->scope == SCOPE_AUTO && request->recompute == RECOMPUTE_AUTO &&
                         request->trains && request->memory_limit_bytes;
    int count = 0;
    for (ScheduleKind kind = 0; kind < SCHEDULE_AUTO && !(count && request->stages == 1); kind++)
        for (int i = 0; i < (weighs_scopes ? 3 : 1) && is_open(request, kind); i++) {
            candidates[count] = *request;
            candidates[count].schedule = kind;
            candidates[count++].scope =
                request->scope == SCOPE_AUTO ? (RecomputeScope)(SCOPE_LAYER + i) : request->scope;
        }
    if (count > 0)
        return count;
    /* No schedule suits, and this one will say why if it cannot run. */
    candidates[0] = *request;
    candidates[0].schedule = request->virtual_stages > 1 ? SCHEDULE_INTERLEAVED : SCHEDULE_1F1B;
    return 1;
}

/* Recomputing everything needs the least memory, and spares the search for less. */
static convoy_status least_bytes(PlanRequest request, int64_t *bytes, convoy_error *err) {
    request.recompute = request.recompute == RECOMPUTE_AUTO ? RECOMPUTE_ALWAYS : request.recompute;
    /* Every device holds its weights, and its gradients if it trains them; that alone may settle it. */
    int64_t weights = convoy_model_parameters(request.model) * (int64_t)sizeof(float) *
                      (request.trains && !request.freeze_body ? 2 : 1);
    PlanSetup setup;
    convoy_status status = cvy_setup_create(&request, &setup, err);
    bool fitting = status == CONVOY_OK &&
                   (!request.memory_limit_bytes ||
                    weights / (request.limit_is_shared ? 1 : request.stages) <= request.memory_limit_bytes);
    if (fitting) {
        StationFit *fits = calloc((size_t)request.stages, sizeof *fits);
        status = fits ? cvy_choose_stages(&setup, fits, &fitting, err) : CVY_OUT_OF_MEMORY(err);
        if (status == CONVOY_OK && fitting)
            *bytes = cvy_min(*bytes, cvy_needed_bytes(&request, fits));
        free(fits);
    }
    cvy_setup_release(&setup);
    return status;
}

convoy_status cvy_plan_check_fit(const PlanRequest *request, convoy_error *err) {
    PlanRequest candidates[MAX_CANDIDATES];
    int64_t bytes = INT64_MAX;
    for (int i = 0, count = cvy_list_candidates(request, candidates); i < count && bytes == INT64_MAX; i++)
        CVY_TRY(least_bytes(candidates[i], &bytes, err));
    if (bytes == INT64_MAX)
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY, "%s does not fit in %s; raise `memory-limit` or `stages`",
                        convoy_model_name(request->model), cvy_bytes_text(request->memory_limit_bytes).text);
    return CONVOY_OK;
}

convoy_status cvy_plan_largest_batch(const PlanRequest *request, int *batch, convoy_error *err) {
    PlanRequest trial = *request;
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

typedef struct {
    char text[256];
} Advice;

static bool advise_if_it_fits(Advice *advice, const PlanRequest *request, const char *option, int value) {
    if (cvy_plan_check_fit(request, NULL) != CONVOY_OK)
        return false;
    size_t length = strlen(advice->text);
    snprintf(advice->text + length, sizeof advice->text - length, value ? "%s`%s=%d`" : "%s`%s`",
             length ? ", or " : "", option, value);
    return true;
}

/* Each option is planned before it is named. */
static Advice find_advice(const PlanRequest *request, int chunks) {
    Advice advice = {""};
    PlanRequest trial = *request;
    trial.recompute = RECOMPUTE_AUTO;
    if (request->recompute != RECOMPUTE_AUTO && trial.trains)
        advise_if_it_fits(&advice, &trial, "recompute=auto", 0);
    trial = *request;
    trial.scope = SCOPE_NESTED;
    if (request->recompute != RECOMPUTE_NEVER && request->scope != SCOPE_NESTED && trial.trains)
        advise_if_it_fits(&advice, &trial, "recompute-scope=nested", 0);

    int most_chunks = (int)cvy_min(request->batch, MAX_CHUNKS);
    for (trial = *request, trial.chunks = chunks; trial.chunks < most_chunks;) {
        trial.chunks = (int)cvy_min(2 * (int64_t)trial.chunks, most_chunks);
        if (advise_if_it_fits(&advice, &trial, "chunks", trial.chunks))
            break;
    }
    for (trial = *request; trial.batch / 2 >= cvy_max(trial.chunks, 1);) {
        trial.batch /= 2;
        if (advise_if_it_fits(&advice, &trial, "batch", trial.batch))
            break;
    }
    int layers = cvy_model_layer_count(request->model);
    for (trial = *request; !trial.limit_is_shared && trial.stages < layers;) {
        trial.stages = (int)cvy_min(2 * (int64_t)trial.stages, layers);
        trial.balance_count = 0;
        if (advise_if_it_fits(&advice, &trial, "stages", trial.stages))
            break;
    }
    return advice;
}

convoy_status cvy_plan_refuse(const PlanRequest *request, convoy_error *err) {
    PlanRequest candidates[MAX_CANDIDATES];
    int64_t needed = INT64_MAX;
    for (int i = 0, count = cvy_list_candidates(request, candidates); i < count; i++) {
        candidates[i].memory_limit_bytes = 0;
        CVY_TRY(least_bytes(candidates[i], &needed, err));
    }
    PlanSetup setup;
    convoy_status status = cvy_setup_create(&candidates[0], &setup, err);
    cvy_setup_release(&setup);
    CVY_TRY(status);
    Advice advice = find_advice(request, setup.request.chunks);
    return CVY_FAIL(
        err, CONVOY_ERROR_MEMORY, "%s with `batch=%d` needs %s of memory%s, but %s is available; %s%s",
        convoy_model_name(request->model), request->batch, cvy_bytes_text(needed).text,
        request->stages > 1 && !request->limit_is_shared ? " on its largest stage" : "",
        cvy_bytes_text(request->memory_limit_bytes).text,
        *advice.text ? "it fits with " : "use a smaller model or image size, or devices with more memory",
        advice.text);
}
