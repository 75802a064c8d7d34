/* The passes in their order. A stage's graph is verified after each, and can be printed. */
#include <string.h>

#include "passes/passes.h"
#include "plan/lower/stage.h"

typedef enum {
    PASS_PARTITION,
    PASS_MODE,
    PASS_PRECISION,
    PASS_AUTODIFF,
    PASS_SYNC,
    PASS_RECOMPUTE,
    PASS_EPILOGUES,
    PASS_PROLOGUES,
    PASS_LAYOUT,
    PASS_KEPT,
    PASS_LIGHTEN,
    PASS_TABLES,
    PASS_SPLIT,
    PASS_COUNT
} Pass;

static const char *const pass_names[PASS_COUNT] = {
    "partition", "mode",   "precision",   "autodiff", "sync-bn", "recompute", "epilogues",
    "prologues", "layout", "kept-inputs", "lighten",  "tables",  "split"};

static void partition(const PlanRequest *request, Interval layers, StageVariant variant, Graph *graph) {
    StageCut cut = {(int)layers.begin,
                    (int)layers.end,
                    variant.images,
                    variant.trains,
                    request->freeze_body,
                    request->image_dtype,
                    .label_smoothing = request->label_smoothing,
                    .mixes_samples = request->mixes_samples,
                    .weighs_classes = request->class_weights != NULL};
    memcpy(cut.mean, request->mean, sizeof cut.mean);
    memcpy(cut.std, request->std, sizeof cut.std);
    cvy_pass_partition(request->model, &cut, graph);
}

static convoy_status run_passes(const PlanRequest *request, const Station *station, StageVariant variant,
                                Pass last, Graph *graph, convoy_error *err) {
    Mode mode = !variant.trains ? MODE_EVALUATE : request->freeze_body ? MODE_FROZEN : MODE_TRAIN;
    for (Pass pass = 0; pass <= last; pass++) {
        if (pass == PASS_PARTITION)
            partition(request, station->layers.stages[variant.lap], variant, graph);
        if (pass == PASS_MODE)
            CVY_TRY(cvy_pass_mode(graph, request->model, mode, err));
        if (pass == PASS_PRECISION) {
            cvy_pass_precision(graph, request->dtype);
            cvy_pass_filter_layout(graph, request->backend);
        }
        if (pass == PASS_AUTODIFF && variant.trains)
            cvy_pass_autodiff(graph);
        if (pass == PASS_SYNC && request->sync_bn)
            cvy_pass_sync_norms(graph, request->replicas);
        if (pass == PASS_RECOMPUTE && variant.repeats_layers)
            cvy_pass_recompute(graph, station->layers.recomputed_end, false);
        if (pass == PASS_RECOMPUTE && variant.repeats_stage)
            cvy_pass_recompute(graph, station->layers.recomputed_end, true);
        if (pass == PASS_EPILOGUES) /* from here on the back end judges nodes, by their alignment too */
            cvy_state_bind(request, &station->state, graph);
        if (pass == PASS_EPILOGUES && variant.trains && request->casts_filters_once)
            cvy_state_bind_filters(request, graph);
        if (pass == PASS_EPILOGUES && !request->no_fuse)
            cvy_pass_fuse_epilogues(graph, request->backend);
        if (pass == PASS_PROLOGUES && !request->no_fuse)
            cvy_pass_fuse_prologues(graph, request->backend);
        if (pass == PASS_LAYOUT)
            cvy_pass_layout(graph, request->backend);
        if (pass == PASS_KEPT && !request->no_fuse)
            cvy_pass_fuse_kept_inputs(graph, request->backend);
        if (pass == PASS_LIGHTEN && !request->no_fuse)
            cvy_pass_lighten(graph, request->backend);
        if (pass == PASS_TABLES && !request->no_fuse)
            cvy_pass_fuse_tables(graph, request->backend);
        if (pass == PASS_SPLIT && variant.defers)
            cvy_pass_split_backward(graph, station->layers.deferred_begin);
        CVY_TRY(cvy_graph_verify(graph, pass_names[pass], err));
    }
    return CONVOY_OK;
}

convoy_status cvy_stage_graph(const PlanRequest *request, const Station *station, StageVariant variant,
                              Graph *graph, convoy_error *err) {
    return run_passes(request, station, variant, PASS_COUNT - 1, graph, err);
}

convoy_status cvy_stage_print(const PlanRequest *request, const Station *station, StageVariant variant,
                              const char *pass, FILE *stream, convoy_error *err) {
    Pass last = 0;
    char known[160] = "";
    for (; last < PASS_COUNT && strcmp(pass, pass_names[last]) != 0; last++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", last ? ", " : "",
                 pass_names[last]);
    if (last == PASS_COUNT)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is no pass '%s'; use one of %s", pass, known);
    Graph graph = {0};
    convoy_status status = run_passes(request, station, variant, last, &graph, err);
    if (status == CONVOY_OK)
        cvy_graph_print(&graph, request->model, stream);
    cvy_graph_release(&graph);
    return status;
}
