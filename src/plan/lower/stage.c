#include "plan/lower/stage.h"

#include <stdlib.h>

#include "plan/lower/cost.h"

const Program *cvy_stage_program(const Station *station, StageVariant variant) {
    for (int64_t i = 0; i < station->compiled.count; i++) {
        const StageVariant *known = &station->compiled.items[i].variant;
        if (known->lap == variant.lap && known->images == variant.images && known->trains == variant.trains &&
            known->repeats_layers == variant.repeats_layers &&
            known->repeats_stage == variant.repeats_stage && known->defers == variant.defers &&
            known->is_joint == variant.is_joint)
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
    Program *program = &station->compiled.items[station->compiled.count - 1].program;
    if (status == CONVOY_OK)
        status = cvy_program_create(&graph, request->backend, variant.is_joint, program, err);
    for (int32_t i = 0; i < program->call_count; i++)
        program->calls[i].cost = cvy_node_cost(request, &graph, &graph.nodes.items[i]);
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
