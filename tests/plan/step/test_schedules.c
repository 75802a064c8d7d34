/* What the schedules and recomputation scopes promise of a plan. Making one runs the checker on it. */
#include "base/sizes.h"
#include "plan/plan.h"
#include "support/check.h"
#include "support/rig.h"

typedef struct {
    ScheduleKind schedule;
    RecomputeScope scope;
    double cost, idle_share;
    int64_t peak_bytes;
} Outline;

/* All zero where it does not fit. */
static Outline outline_of(PlanRequest request) {
    convoy_error err;
    Plan *plan;
    if (rig_plan("cpu", request, &plan, &err) != CONVOY_OK) {
        if (err.status != CONVOY_ERROR_MEMORY)
            fail_msg("%s on %d stages, %d chunks: %s",
                     request.schedule < SCHEDULE_AUTO ? cvy_schedule(request.schedule)->name : "auto",
                     request.stages, request.chunks, err.message);
        return (Outline){0};
    }
    Outline outline = {plan->setup.request.schedule, plan->setup.request.scope, plan->simulation.cost,
                       plan->report.idle_share};
    for (int i = 0; i < request.stages; i++)
        outline.peak_bytes = cvy_max(outline.peak_bytes, cvy_stage_bytes(&plan->reports[i]));
    cvy_plan_destroy(plan);
    return outline;
}

static PlanRequest piped(const convoy_model *model, int batch, int stages, int chunks,
                         ScheduleKind schedule) {
    PlanRequest request = rig_request(model, batch);
    request.stages = stages;
    request.chunks = chunks;
    request.schedule = schedule;
    return request;
}

static void assert_each_turn_comes_once_and_in_order(const PlanRequest *request) {
    convoy_error err;
    Timetable table;
    ASSERT_OK(cvy_timetable_create(request, true, &table, &err));
    int phases = cvy_schedule(request->schedule)->splits_backward ? 3 : 2, done[64][32] = {0};
    for (int station = 0; station < request->stages; station++) {
        const TurnList *list = &table.stations[station];
        assert_int_equal(list->turns.count, phases * request->chunks * request->virtual_stages);
        assert_int_equal(table.next[station], list->turns.count); /* none waits for ever */
        for (const Turn *turn = list->turns.items; turn < list->turns.items + list->turns.count; turn++) {
            assert_int_equal(cvy_station_of_stage(request, turn->stage), station);
            assert_int_equal(done[turn->stage][turn->chunk]++, turn->phase);
        }
    }
    cvy_timetable_release(&table);
}

static void every_schedule_runs_with_any_counts(void **state) {
    (void)state;
    for (ScheduleKind kind = 0; kind < SCHEDULE_AUTO; kind++)
        for (int stages = 1; stages <= 16; stages++)
            for (int chunks = 1; chunks <= 32; chunks++)
                for (int laps = 1; laps <= 4; laps++) {
                    const Schedule *schedule = cvy_schedule(kind);
                    if ((laps == schedule->virtual_stages || schedule->takes_any_virtual_stages) &&
                        (!schedule->needs_whole_rounds || chunks % stages == 0))
                        assert_each_turn_comes_once_and_in_order(&(PlanRequest){
                            .stages = stages, .virtual_stages = laps, .chunks = chunks, .schedule = kind});
                }
}

static void the_new_schedules_take_out_the_bubble(void **state) {
    (void)state;
    convoy_model *model = rig_model("resnet101", 0, 1000);
    Outline outlines[SCHEDULE_AUTO];
    for (ScheduleKind kind = 0; kind < SCHEDULE_AUTO; kind++)
        outlines[kind] = outline_of(piped(model, 32, 4, 8, kind));
    double plain = outlines[SCHEDULE_1F1B].idle_share;
    assert_true(plain > 0.25); /* 3 of 11 with equal stages */
    assert_true(outlines[SCHEDULE_ZERO_BUBBLE].idle_share <= 0.6 * plain);
    assert_true(outlines[SCHEDULE_ZBV].idle_share <= 0.45 * plain);
    assert_true(outlines[SCHEDULE_INTERLEAVED].idle_share < plain);
    assert_in_range(outlines[SCHEDULE_ZERO_BUBBLE].peak_bytes, 1,
                    outlines[SCHEDULE_1F1B].peak_bytes * 101 / 100);
    convoy_model_destroy(model);
}

/* Gives the choices that were made under ever lower limits, as bits. */
static unsigned assert_auto_is_fastest(PlanRequest request, bool of_scopes) {
    unsigned chosen = 0;
    int64_t limit = outline_of(request).peak_bytes;
    for (int trial = 0; trial < 5; trial++, limit = limit * 2 / 3) {
        request.memory_limit_bytes = limit;
        Outline best = outline_of(request);
        assert_true(best.peak_bytes <= limit);
        chosen |= best.peak_bytes ? 1u << (of_scopes ? best.scope : best.schedule) : 0;
        for (int i = 0; i < (of_scopes ? 3 : SCHEDULE_AUTO) && best.peak_bytes; i++) {
            PlanRequest fixed = request;
            fixed.scope = of_scopes ? (RecomputeScope)(SCOPE_LAYER + i) : request.scope;
            fixed.schedule = of_scopes ? request.schedule : (ScheduleKind)i;
            Outline other = outline_of(fixed);
            assert_true(!other.peak_bytes || best.cost * 0.99 <= other.cost);
        }
    }
    return chosen;
}

static void auto_takes_the_fastest_that_fits(void **state) {
    (void)state;
    convoy_model *model = rig_model("resnet20", 0, 10);
    PlanRequest request = piped(model, 512, 2, 4, SCHEDULE_AUTO);
    request.scope = SCOPE_LAYER;
    assert_true(__builtin_popcount(assert_auto_is_fastest(request, false)) > 1);
    unsigned scopes = assert_auto_is_fastest(piped(model, 512, 2, 8, SCHEDULE_GPIPE), true);
    assert_true(scopes & 1u << SCOPE_LAYER && scopes & (1u << SCOPE_STAGE | 1u << SCOPE_NESTED));
    convoy_model_destroy(model);
}

static void each_scope_trades_time_for_memory(void **state) {
    (void)state;
    convoy_model *model = rig_model("resnet50", 0, 1000);
    PlanRequest request = piped(model, 256, 2, 16, SCHEDULE_GPIPE);
    Outline outlines[SCOPE_NESTED + 1] = {outline_of(request)};
    request.recompute = RECOMPUTE_ALWAYS;
    for (request.scope = SCOPE_LAYER; request.scope <= SCOPE_NESTED; request.scope++) {
        outlines[request.scope] = outline_of(request);
        assert_in_range(outlines[request.scope].peak_bytes, 1,
                        outlines[request.scope - 1].peak_bytes * 9 / 10);
        assert_true(outlines[request.scope].cost > outlines[0].cost);
    }
    assert_true(outlines[SCOPE_NESTED].cost > outlines[SCOPE_STAGE].cost);
    convoy_model_destroy(model);
}

static void measured_costs_move_the_cut(void **state) {
    (void)state;
    convoy_error err;
    convoy_model *model = rig_model("resnet18", 0, 10);
    LayerCost factors[10];
    for (int i = 0; i < 10 * PHASE_COUNT; i++)
        factors[i / PHASE_COUNT].by_phase[i % PHASE_COUNT] = i < PHASE_COUNT ? 100 : 1;
    PlanRequest request = piped(model, 8, 2, 2, SCHEDULE_1F1B);
    for (int is_measured = 0; is_measured < 2; is_measured++) {
        Plan *plan;
        request.cost_factors = is_measured ? factors : NULL;
        ASSERT_OK(rig_plan("cpu", request, &plan, &err));
        assert_int_equal(plan->reports[0].layer_count == 1, is_measured);
        cvy_plan_destroy(plan);
    }
    convoy_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_schedule_runs_with_any_counts),
                                       cmocka_unit_test(the_new_schedules_take_out_the_bubble),
                                       cmocka_unit_test(auto_takes_the_fastest_that_fits),
                                       cmocka_unit_test(each_scope_trades_time_for_memory),
                                       cmocka_unit_test(measured_costs_move_the_cut)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
