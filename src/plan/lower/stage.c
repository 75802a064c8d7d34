#include "plan/lower/stage.h"

#include <string.h>

#include "passes/passes.h"

convoy_status cvy_stage_graph(const PlanRequest *request, StageLayers layers, const StateTable *state,
                              StageVariant variant, Graph *graph, convoy_error *err) {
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
    cvy_state_bind(request, state, graph);
    if (!request->no_fuse) {
        cvy_pass_fuse_epilogues(graph, request->backend);
        cvy_pass_fuse_prologues(graph, request->backend);
        CVY_TRY(cvy_graph_verify(graph, "fusion", err));
    }
    cvy_pass_layout(graph, request->backend);
    return cvy_graph_verify(graph, "layout", err);
}

const Program *cvy_stage_program(const Stage *stage, StageVariant wanted) {
    for (int i = 0; i < stage->variant_count; i++) {
        const StageVariant *variant = &stage->variants[i];
        if (variant->images == wanted.images && variant->trains == wanted.trains &&
            variant->recomputes == wanted.recomputes && variant->is_joint == wanted.is_joint)
            return &stage->programs[i];
    }
    return NULL;
}

convoy_status cvy_stage_compile(const PlanRequest *request, Stage *stage, StageVariant variant,
                                convoy_error *err) {
    if (cvy_stage_program(stage, variant))
        return CONVOY_OK;
    Graph graph = {0};
    convoy_status status = cvy_stage_graph(request, stage->layers, &stage->state, variant, &graph, err);
    if (status == CONVOY_OK)
        status = cvy_program_create(&graph, request->backend, variant.is_joint,
                                    &stage->programs[stage->variant_count], err);
    if (status == CONVOY_OK)
        stage->variants[stage->variant_count++] = variant;
    cvy_graph_release(&graph);
    return status;
}
