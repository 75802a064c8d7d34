#include "plan/step/station.h"

StageVariant cvy_station_variant(const PlanSetup *setup, const Station *station, const Timetable *table,
                                 const Turn *forward) {
    const PlanRequest *request = &setup->request;
    StageVariant variant = {forward->stage / request->stages, cvy_chunk_images(setup, forward->chunk),
                            table == &setup->training};
    if (!variant.trains)
        return variant;
    const Turn *next = forward + 1;
    bool is_spared = request->recompute == RECOMPUTE_EXCEPT_LAST && forward->chunk == request->chunks - 1;
    variant.recomputes =
        station->layers.recomputed_end > station->layers.stages[variant.lap].begin && !is_spared;
    variant.is_joint = next->stage == forward->stage && next->chunk == forward->chunk;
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
