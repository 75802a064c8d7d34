/* What plans promise: counts, memory, optimal cuts and clear refusals. Nothing here allocates a model. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "plan/plan.h"
#include "plan/search/fit.h"
#include "plan/search/layer_costs.h"
#include "support/check.h"
#include "support/rig.h"

#define GIB (1024.0 * 1024 * 1024)

typedef struct {
    int64_t model_bytes, activation_bytes, flops, largest_bytes, slowest_load;
    int recomputed_layers;
    double idle_share;
} Totals;

/* By the planner's estimate, on the cpu. */
static int64_t slowest_load(Plan *plan) {
    convoy_error err;
    Backend *planner;
    LayerTotals *layers;
    ASSERT_OK(cvy_host_backend_open(true, &planner, &err));
    plan->setup.request.backend = planner;
    ASSERT_OK(cvy_layer_totals(&plan->setup, &layers, &err));
    int64_t slowest = 0;
    for (int i = 0; i < plan->report.stage_count; i++) {
        const StationLayers *own = &plan->stations[i].layers;
        slowest = cvy_max(slowest, (int64_t)cvy_stage_load(&plan->setup, layers, (int)own->stages->begin,
                                                           (int)own->stages->end, own->recomputed_end));
    }
    free(layers);
    planner->ops->close(planner);
    return slowest;
}

static convoy_status plan_totals(const char *backend, PlanRequest request, Totals *totals,
                                 convoy_error *err) {
    Plan *plan;
    *totals = (Totals){0};
    CVY_TRY(rig_plan(backend, request, &plan, err));
    const PlanReport *report = cvy_plan_report(plan);
    totals->idle_share = report->idle_share;
    for (const StageReport *stage = report->stages; stage < report->stages + report->stage_count; stage++) {
        totals->model_bytes += stage->model_bytes;
        totals->activation_bytes += stage->activation_bytes;
        totals->flops += stage->flops;
        totals->recomputed_layers += stage->recomputed_layers;
        totals->largest_bytes = cvy_max(totals->largest_bytes, cvy_stage_bytes(stage));
    }
    totals->slowest_load = report->stage_count == 3 ? slowest_load(plan) : 0;
    cvy_plan_destroy(plan);
    return CONVOY_OK;
}

static Totals totals_of(const char *backend, PlanRequest request) {
    convoy_error err;
    Totals totals;
    ASSERT_OK(plan_totals(backend, request, &totals, &err));
    return totals;
}

static void models_have_their_published_parameters(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int64_t parameters;
    } cases[] = {{"resnet18", 11689512},
                 {"resnet34", 21797672},
                 {"resnet50", 25557032},
                 {"resnet101", 44549160},
                 {"resnet152", 60192808},
                 {"resnet50-v1", 25557032},
                 {"amoebanetd-18x208", 81505540},
                 {"amoebanetd-18x256", 122470120},
                 {"amoebanetd-18x416", 319024120},
                 {"amoebanetd-18x544", 542734840},
                 {"amoebanetd-36x544", 1055832376},
                 {"amoebanetd-72x512", 1844858344}};
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        convoy_model *model = rig_model(cases[i].name, 0, 1000);
        assert_int_equal(convoy_model_parameters(model), cases[i].parameters);
        convoy_model_destroy(model);
    }
}

static void resnet50_has_its_flops_and_linear_memory(void **state) {
    (void)state;
    convoy_model *model = rig_model("resnet50", 0, 1000);
    Totals small = totals_of("cpu", rig_request(model, 32)), large = totals_of("cpu", rig_request(model, 64));
    assert_in_range(small.flops / 32, 24250000000, 24350000000);
    assert_int_equal(large.flops, 2 * small.flops);
    assert_int_equal(small.model_bytes, 12 * convoy_model_parameters(model));
    assert_in_range(large.activation_bytes, small.activation_bytes * 19 / 10,
                    small.activation_bytes * 21 / 10);
    convoy_model_destroy(model);
}

static void published_pipelines_need_half_of_torchgpipes_activations(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int stages, balance[8];
        double most_gib;
    } cases[] = {{"amoebanetd-18x416", 1, {24}, 0.45},
                 {"amoebanetd-18x544", 2, {16, 8}, 1.69},
                 {"amoebanetd-36x544", 4, {16, 12, 7, 7}, 3.45},
                 {"amoebanetd-72x512", 8, {23, 16, 11, 6, 6, 5, 5, 6}, 5.41}};
    for (int i = 0; i < 2 * CVY_COUNT_OF(cases); i++) {
        convoy_model *model = rig_model(cases[i / 2].name, 0, 1000);
        PlanRequest request = rig_request(model, 128);
        request.chunks = 128;
        request.stages = request.balance_count = cases[i / 2].stages;
        request.balance = cases[i / 2].balance;
        request.recompute = RECOMPUTE_ALWAYS;
        request.optimizer = (OptimizerRule){OPTIMIZER_RMSPROP};
        Totals totals = totals_of(i % 2 ? "cuda" : "cpu", request);
        assert_int_equal(totals.model_bytes, 12 * convoy_model_parameters(model));
        assert_in_range(totals.activation_bytes, 1, cases[i / 2].most_gib * GIB);
        convoy_model_destroy(model);
    }
}

/* The slowest stage of the best among all cuts into three; 0 where none fits. */
static int64_t best_by_trying_all(PlanRequest request) {
    int layers = cvy_model_layer_count(request.model);
    int64_t best = 0;
    Backend *planner;
    convoy_error err;
    ASSERT_OK(cvy_host_backend_open(true, &planner, &err));
    request.backend = planner;
    request.balance_count = 3;
    for (int first = 1; first < layers - 1; first++)
        for (int second = 1; first + second < layers; second++) {
            Totals totals;
            request.balance = (int[]){first, second, layers - first - second};
            if (cvy_plan_check_fit(&request, &err) != CONVOY_OK)
                continue;
            ASSERT_OK(plan_totals("cpu", request, &totals, &err));
            best = best ? cvy_min(best, totals.slowest_load) : totals.slowest_load;
        }
    planner->ops->close(planner);
    return best;
}

static void the_split_is_the_best_that_fits(void **state) {
    (void)state;
    convoy_model *model = rig_model("resnet18", 128, 10);
    PlanRequest request = rig_request(model, 256);
    request.stages = 3;
    request.chunks = 4;
    request.scope = SCOPE_LAYER;
    Totals unlimited = totals_of("cpu", request);
    int slowed = 0;
    for (int trial = 0; trial < 12; trial++) {
        convoy_error err;
        Totals chosen;
        request.recompute = trial % 2 ? RECOMPUTE_NEVER : RECOMPUTE_AUTO;
        request.memory_limit_bytes = unlimited.largest_bytes * (10 - trial / 2) / 10;
        plan_totals("cpu", request, &chosen, &err);
        assert_int_equal(chosen.slowest_load, best_by_trying_all(request));
        assert_true(chosen.largest_bytes <= request.memory_limit_bytes);
        slowed += chosen.slowest_load > unlimited.slowest_load;
    }
    assert_true(slowed >= 2); /* the limits did matter */
    convoy_model_destroy(model);
}

static void auto_recomputes_only_what_it_must(void **state) {
    (void)state;
    convoy_model *model = rig_model("resnet50", 0, 1000);
    PlanRequest request = rig_request(model, 32);
    Totals none = totals_of("cpu", request);
    request.recompute = RECOMPUTE_ALWAYS;
    Totals all = totals_of("cpu", request);
    request.recompute = RECOMPUTE_AUTO;
    request.memory_limit_bytes = (none.largest_bytes + all.largest_bytes) / 2;
    Totals some = totals_of("cpu", request);
    assert_int_equal(none.recomputed_layers, 0);
    assert_in_range(some.recomputed_layers, 1, all.recomputed_layers - 1);
    assert_in_range(some.largest_bytes, all.largest_bytes, request.memory_limit_bytes);
    convoy_model_destroy(model);
}

static void more_chunks_leave_less_idle(void **state) {
    (void)state;
    convoy_model *model = rig_model("resnet101", 64, 10);
    PlanRequest request = rig_request(model, 32);
    request.stages = 2;
    request.chunks = 1;
    /* Each waits for the other, and both for the two messages. */
    assert_in_range(1e4 * totals_of("cpu", request).idle_share, 5001, 5010);
    request.chunks = 16;
    assert_float_equal(totals_of("cpu", request).idle_share, 1 / 17.0, 0.03);
    convoy_model_destroy(model);
}

static void assert_refused(PlanRequest request, convoy_status status, const char *words) {
    convoy_error err;
    Plan *plan;
    ASSERT_FAILS(rig_plan("cpu", request, &plan, &err), status, words);
}

static void bad_layouts_are_refused_with_valid_numbers(void **state) {
    (void)state;
    convoy_error err;
    convoy_model *model = rig_model("resnet18", 32, 10), *refused;
    PlanRequest request = rig_request(model, 8);
    request.stages = 11;
    assert_refused(request, CONVOY_ERROR_USAGE, "1 to 10");
    request.stages = request.balance_count = 2;
    request.balance = (int[]){4, 4};
    assert_refused(request, CONVOY_ERROR_USAGE, "add up to 10");
    request = rig_request(model, 8);
    request.chunks = 9;
    assert_refused(request, CONVOY_ERROR_USAGE, "1 to 8");
    request.chunks = 8;
    assert_refused(request, CONVOY_ERROR_USAGE, "one value per channel");
    ASSERT_FAILS(convoy_model_create_named("amoebanetd-17x208", 0, 10, &refused, &err), CONVOY_ERROR_USAGE,
                 "15 or 18");
    ASSERT_FAILS(convoy_model_create_named("amoebanetd-18x100", 0, 10, &refused, &err), CONVOY_ERROR_USAGE,
                 "96 or 104");
    ASSERT_FAILS(convoy_model_create_named("amoebanetd-18x208", 200, 10, &refused, &err), CONVOY_ERROR_USAGE,
                 "192 or 224");
    convoy_model_destroy(model);
}

static void advice_on_memory_is_true(void **state) {
    (void)state;
    convoy_error err;
    convoy_model *model = rig_model("resnet50", 0, 1000);
    PlanRequest request = rig_request(model, 256);
    request.memory_limit_bytes = INT64_C(1) << 30;
    Totals totals;
    ASSERT_FAILS(plan_totals("cpu", request, &totals, &err), CONVOY_ERROR_MEMORY,
                 "1.00 GiB is available; it fits with `chunks=");
    request.chunks = (int)strtol(strstr(err.message, "`chunks=") + strlen("`chunks="), NULL, 10);
    assert_true(totals_of("cpu", request).largest_bytes <= request.memory_limit_bytes);
    convoy_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(models_have_their_published_parameters),
        cmocka_unit_test(resnet50_has_its_flops_and_linear_memory),
        cmocka_unit_test(published_pipelines_need_half_of_torchgpipes_activations),
        cmocka_unit_test(the_split_is_the_best_that_fits),
        cmocka_unit_test(auto_recomputes_only_what_it_must),
        cmocka_unit_test(more_chunks_leave_less_idle),
        cmocka_unit_test(bad_layouts_are_refused_with_valid_numbers),
        cmocka_unit_test(advice_on_memory_is_true)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
