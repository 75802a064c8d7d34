#include "passes/uses.h"

#include <stdlib.h>

void cvy_uses_add(Uses *uses, Graph *graph, TensorId id, int32_t node) {
    if (!id || graph->out_of_memory || (uses->first[id] && uses->uses.items[uses->first[id]].node == node))
        return;
    if (CVY_PUSH(uses->uses, (Use){node, uses->first[id]}))
        uses->first[id] = (int32_t)uses->uses.count - 1;
    else
        graph->out_of_memory = true;
}

Uses cvy_uses_create(Graph *graph, int end_role) {
    Uses uses = {cvy_graph_tensor_map(graph)};
    graph->out_of_memory |= !CVY_PUSH(uses.uses, (Use){0});
    for (int32_t i = 0; i < graph->nodes.count; i++)
        for (int role = 0; role < end_role; role++)
            cvy_uses_add(&uses, graph, graph->nodes.items[i].operands[role], i);
    return uses;
}

void cvy_uses_release(Uses *uses) {
    free(uses->first);
    free(uses->uses.items);
}
