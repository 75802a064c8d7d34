#include "plan/stage.h"

#include <string.h>

#include "passes/passes.h"
#include "plan/schedule.h"

convoy_status cvy_stage_graph(const Job *job, StageLayers layers, const StateTable *state, Variant variant,
                              Graph *graph, convoy_error *err) {
    const PlanRequest *request = &job->request;
    StageCut cut = {layers.first_layer,
                    layers.end_layer,
                    variant.images,
                    variant.trains,
                    request->freeze_body,
                    request->image_dtype,
                    .label_smoothing = request->label_smoothing};
    memcpy(cut.mean, request->mean, sizeof cut.mean);
    memcpy(cut.std, request->std, sizeof cut.std);

    cvy_pass_partition(request->model, &cut, graph);
    CVY_TRY(cvy_graph_verify(graph, "partition", err));
    CVY_TRY(cvy_pass_statistics(graph, request->model, err));
    cvy_pass_precision(graph, request->dtype);
    cvy_pass_filter_layout(graph, request->backend);
    if (variant.trains)
        cvy_pass_autodiff(graph);
    if (variant.recomputes)
        cvy_pass_recompute(graph, layers.first_layer + layers.recomputed_layers);
    CVY_TRY(cvy_graph_verify(graph, "autodiff and recomputation", err));
    cvy_state_bind(state, graph);
    if (!request->no_fuse) {
        cvy_pass_fuse_epilogues(graph, request->backend);
        cvy_pass_fuse_prologues(graph, request->backend);
        CVY_TRY(cvy_graph_verify(graph, "fusion", err));
    }
    cvy_pass_layout(graph, request->backend);
    return cvy_graph_verify(graph, "layout", err);
}

static Turn turn_of(const Job *job, const Stage *stage, int index) {
    return cvy_schedule_turn(job->request.schedule, stage->index, job->request.stages, job->request.chunks,
                             index);
}

static Variant training_variant(const Job *job, const Stage *stage, int forward_turn) {
    int chunk = turn_of(job, stage, forward_turn).chunk;
    Turn next = turn_of(job, stage, forward_turn + 1);
    bool is_spared = job->request.recompute == RECOMPUTE_EXCEPT_LAST && chunk == job->request.chunks - 1;
    return (Variant){cvy_chunk_images(job, chunk), .trains = true,
                     .recomputes = stage->layers.recomputed_layers > 0 && !is_spared,
                     .is_joint = next.phase == PHASE_BACKWARD && next.chunk == chunk};
}

static const Program *find_program(const Stage *stage, Variant wanted) {
    for (int i = 0; i < stage->variant_count; i++) {
        const Variant *variant = &stage->variants[i];
        if (variant->images == wanted.images && variant->trains == wanted.trains &&
            variant->recomputes == wanted.recomputes && variant->is_joint == wanted.is_joint)
            return &stage->programs[i];
    }
    return NULL;
}

const Program *cvy_stage_training_program(const Job *job, const Stage *stage, int forward_turn) {
    return find_program(stage, training_variant(job, stage, forward_turn));
}

const Program *cvy_stage_evaluation_program(const Job *job, const Stage *stage, int chunk) {
    return find_program(stage, (Variant){cvy_chunk_images(job, chunk)});
}

static convoy_status compile(const Job *job, Stage *stage, Variant variant, convoy_error *err) {
    if (find_program(stage, variant))
        return CONVOY_OK;
    Graph graph = {0};
    convoy_status status = cvy_stage_graph(job, stage->layers, &stage->state, variant, &graph, err);
    if (status == CONVOY_OK)
        status = cvy_program_create(&graph, job->request.backend, variant.is_joint,
                                    &stage->programs[stage->variant_count], err);
    if (status == CONVOY_OK)
        stage->variants[stage->variant_count++] = variant;
    cvy_graph_release(&graph);
    return status;
}

convoy_status cvy_stage_create(const Job *job, int index, StageLayers layers, Stage *stage,
                               convoy_error *err) {
    const PlanRequest *request = &job->request;
    *stage = (Stage){index, layers};
    convoy_status status =
        cvy_state_create(request, layers.first_layer, layers.end_layer, &stage->state, err);
    for (int turn = 0; request->trains && turn < 2 * request->chunks && status == CONVOY_OK; turn++)
        if (turn_of(job, stage, turn).phase == PHASE_FORWARD)
            status = compile(job, stage, training_variant(job, stage, turn), err);
    for (int chunk = 0; request->evaluates && chunk < request->chunks && status == CONVOY_OK; chunk++)
        status = compile(job, stage, (Variant){cvy_chunk_images(job, chunk)}, err);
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
