#include "plan/lower/stage.h"

#include <stdlib.h>
#include <string.h>

#include "passes/passes.h"

convoy_status cvy_stage_graph(const PlanRequest *request, const Station *station, StageVariant variant,
                              Graph *graph, convoy_error *err) {
    StageCut cut = {(int)station->layers.stages[variant.lap].begin,
                    (int)station->layers.stages[variant.lap].end,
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
        cvy_pass_recompute(graph, station->layers.recomputed_end);
    CVY_TRY(cvy_graph_verify(graph, "autodiff and recomputation", err));
    cvy_state_bind(request, &station->state, graph);
    if (!request->no_fuse) {
        cvy_pass_fuse_epilogues(graph, request->backend);
        cvy_pass_fuse_prologues(graph, request->backend);
        CVY_TRY(cvy_graph_verify(graph, "fusion", err));
    }
    cvy_pass_layout(graph, request->backend);
    return cvy_graph_verify(graph, "layout", err);
}

const Program *cvy_stage_program(const Station *station, StageVariant variant) {
    for (int64_t i = 0; i < station->compiled.count; i++) {
        const StageVariant *known = &station->compiled.items[i].variant;
        if (known->lap == variant.lap && known->images == variant.images && known->trains == variant.trains &&
            known->recomputes == variant.recomputes && known->is_joint == variant.is_joint)
            return &station->compiled.items[i].program;
    }
    return NULL;
}

convoy_status cvy_stage_compile(const PlanRequest *request, Station *station, StageVariant variant,
                                convoy_error *err) {
    if (cvy_stage_program(station, variant))
        return CONVOY_OK;
    if (!CVY_PUSH(station->compiled, (CompiledStage){variant}))
        return CVY_OUT_OF_MEMORY(err);
    Graph graph = {0};
    convoy_status status = cvy_stage_graph(request, station, variant, &graph, err);
    if (status == CONVOY_OK)
        status = cvy_program_create(&graph, request->backend, variant.is_joint,
                                    &station->compiled.items[station->compiled.count - 1].program, err);
    cvy_graph_release(&graph);
    return status;
}

void cvy_station_release(Station *station) {
    for (int64_t i = 0; i < station->compiled.count; i++)
        cvy_program_release(&station->compiled.items[i].program);
    free(station->compiled.items);
    cvy_state_release(&station->state);
    *station = (Station){0};
}
