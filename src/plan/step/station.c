#include "plan/step/station.h"

#include "plan/step/schedule.h"

static Turn turn_of(const PlanSetup *setup, const Stage *stage, int index) {
    return cvy_schedule_turn(setup->request.schedule, stage->index, setup->request.stages,
                             setup->request.chunks, index);
}

static StageVariant training_variant(const PlanSetup *setup, const Stage *stage, int forward_turn) {
    int chunk = turn_of(setup, stage, forward_turn).chunk;
    Turn next = turn_of(setup, stage, forward_turn + 1);
    bool is_spared = setup->request.recompute == RECOMPUTE_EXCEPT_LAST && chunk == setup->request.chunks - 1;
    return (StageVariant){cvy_chunk_images(setup, chunk), .trains = true,
                          .recomputes = stage->layers.recomputed_layers > 0 && !is_spared,
                          .is_joint = next.phase == PHASE_BACKWARD && next.chunk == chunk};
}

const Program *cvy_stage_training_program(const PlanSetup *setup, const Stage *stage, int forward_turn) {
    return cvy_stage_program(stage, training_variant(setup, stage, forward_turn));
}

const Program *cvy_stage_evaluation_program(const PlanSetup *setup, const Stage *stage, int chunk) {
    return cvy_stage_program(stage, (StageVariant){cvy_chunk_images(setup, chunk)});
}

convoy_status cvy_stage_create(const PlanSetup *setup, int index, StageLayers layers, Stage *stage,
                               convoy_error *err) {
    const PlanRequest *request = &setup->request;
    *stage = (Stage){index, layers};
    convoy_status status =
        cvy_state_create(request, layers.first_layer, layers.end_layer, &stage->state, err);
    for (int turn = 0; request->trains && turn < 2 * request->chunks && status == CONVOY_OK; turn++)
        if (turn_of(setup, stage, turn).phase == PHASE_FORWARD)
            status = cvy_stage_compile(request, stage, training_variant(setup, stage, turn), err);
    for (int chunk = 0; request->evaluates && chunk < request->chunks && status == CONVOY_OK; chunk++)
        status = cvy_stage_compile(request, stage, (StageVariant){cvy_chunk_images(setup, chunk)}, err);
    if (status != CONVOY_OK)
        cvy_stage_release(stage);
    return status;
}

void cvy_stage_release(Stage *stage) {
    for (int i = 0; i < stage->variant_count; i++)
        cvy_program_release(&stage->programs[i]);
    cvy_state_release(&stage->state);
    stage->variant_count = 0;
}
