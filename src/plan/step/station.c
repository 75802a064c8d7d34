#include "plan/step/station.h"

static bool is_same_passage(const Turn *a, const Turn *b) {
    return a->stage == b->stage && a->chunk == b->chunk;
}

StageVariant cvy_station_variant(const PlanSetup *setup, const Station *station, const Timetable *table,
                                 const Turn *forward) {
    const PlanRequest *request = &setup->request;
    StageVariant variant = {forward->stage / request->stages, cvy_chunk_images(setup, forward->chunk),
                            table == &setup->training};
    if (!variant.trains)
        return variant;
    Interval layers = station->layers.stages[variant.lap];
    const Turn *backward = forward + 1;
    while (!is_same_passage(backward, forward))
        backward++;
    variant.is_joint = backward == forward + 1;
    /* The first stage sends no gradient, so it gains nothing unless another turn comes between. */
    variant.defers = cvy_schedule(request->schedule)->splits_backward &&
                     station->layers.deferred_begin < layers.end &&
                     (forward->stage > 0 || !is_same_passage(backward + 1, forward));

    bool is_spared = request->recompute == RECOMPUTE_EXCEPT_LAST && forward->chunk == request->chunks - 1;
    bool recomputes = station->layers.recomputed_end > layers.begin && !is_spared;
    /* Repeating a whole stage saves memory only while other chunks take their turns. */
    bool is_pointless = request->recompute == RECOMPUTE_AUTO && variant.is_joint;
    variant.repeats_layers = recomputes && request->scope != SCOPE_STAGE;
    variant.repeats_stage = recomputes && request->scope != SCOPE_LAYER && !is_pointless;
    return variant;
}

static convoy_status compile_turns(const PlanSetup *setup, Station *station, const Timetable *table,
                                   convoy_error *err) {
    const TurnList *list = &table->stations[station->index];
    for (const Turn *turn = list->turns.items; turn < list->turns.items + list->turns.count; turn++)
        if (turn->phase == PHASE_FORWARD)
            CVY_TRY(cvy_stage_compile(&setup->request, station,
                                      cvy_station_variant(setup, station, table, turn), err));
    return CONVOY_OK;
}

convoy_status cvy_station_create(const PlanSetup *setup, int index, const StationLayers *layers,
                                 Station *station, convoy_error *err) {
    *station = (Station){index, *layers};
    CVY_TRY(cvy_state_create(&setup->request, layers->stages, layers->stage_count, &station->state, err));
    if (setup->request.trains)
        CVY_TRY(compile_turns(setup, station, &setup->training, err));
    return setup->request.evaluates ? compile_turns(setup, station, &setup->evaluation, err) : CONVOY_OK;
}
