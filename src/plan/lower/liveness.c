#include "plan/lower/liveness.h"

#include <stdlib.h>

#include "ops/op_table.h"
#include "plan/lower/buffers.h"

/* Buffers that begin in one phase and end in one phase share an area, which lies in this region. */
static const Region areas[PHASE_COUNT][PHASE_COUNT] = {[PHASE_FORWARD][PHASE_BACKWARD] = REGION_STASH,
                                                       [PHASE_FORWARD][PHASE_WEIGHTS] = REGION_LONG_STASH,
                                                       [PHASE_BACKWARD][PHASE_WEIGHTS] = REGION_LATE_STASH};

typedef struct {
    Graph *graph;
    Program *program;
    int32_t *last_use;  /* by root tensor */
    int32_t *buffer_of; /* by root tensor; 0 for none */
    BufferList buffers; /* 1 + i is the scratch of call i; the tensors' follow */
} Liveness;

static TensorId temporary_root(const Graph *graph, TensorId id) {
    TensorId root = cvy_graph_root(graph, id, NULL);
    return cvy_graph_tensor(graph, root)->region == REGION_WORK ? root : 0;
}

/* Whether the node's result can overwrite the operand: it dies here, and nothing else reads it meanwhile. */
static bool can_overwrite(const Liveness *live, int32_t position, Role written, Role role) {
    const Graph *graph = live->graph;
    const TensorId *operands = graph->nodes.items[position].operands;
    TensorId id = operands[role];
    if (!id || temporary_root(graph, id) != id || live->last_use[id] != position ||
        cvy_graph_tensor(graph, id)->dtype != cvy_graph_tensor(graph, operands[written])->dtype)
        return false;
    for (int other = 0; other < ROLE_FIRST_WRITTEN; other++)
        if (other != (int)role && cvy_graph_root(graph, operands[other], NULL) == id)
            return false;
    return true;
}

static int32_t buffer_to_overwrite(const Liveness *live, int32_t position, Role written) {
    const Node *node = &live->graph->nodes.items[position];
    Features candidates = written == ROLE_X_KEPT ? HAS(X) | HAS(X_OTHER)
                          : written == ROLE_RESULT
                              ? HAS(ADDEND) | (cvy_op_def(node->op)->is_elementwise ? HAS(X) : 0)
                              : 0;
    for (Role role = 0; role < (Role)ROLE_FIRST_WRITTEN; role++)
        if (candidates & ROLE_BIT(role) && can_overwrite(live, position, written, role))
            return live->buffer_of[node->operands[role]];
    return 0;
}

static bool collect_buffers(Liveness *live) {
    const Graph *graph = live->graph;
    const Program *program = live->program;
    bool grown = CVY_PUSH(live->buffers, (Buffer){0});
    for (int32_t i = 0; i < program->call_count && grown; i++) {
        int64_t scratch_bytes = program->signatures.items[program->calls[i].signature].info.scratch_bytes;
        grown = CVY_PUSH(live->buffers, (Buffer){scratch_bytes, i, i});
        for (int role = 0; role < ROLE_COUNT; role++)
            live->last_use[temporary_root(graph, graph->nodes.items[i].operands[role])] = i;
    }
    for (int32_t i = 0; i < program->call_count && grown; i++)
        for (int role = ROLE_FIRST_WRITTEN; role < ROLE_FIRST_STATE && grown; role++) {
            TensorId id = graph->nodes.items[i].operands[role], root = temporary_root(graph, id);
            if (!root || live->buffer_of[root])
                continue;
            int32_t index = root == id ? buffer_to_overwrite(live, i, role) : 0;
            if (!index) {
                index = (int32_t)live->buffers.count;
                grown = CVY_PUSH(live->buffers, (Buffer){cvy_tensor_bytes(cvy_graph_tensor(graph, root)), i});
            }
            if (grown)
                live->buffers.items[live->buffer_of[root] = index].last = live->last_use[root];
        }
    return grown;
}

static Phase phase_of(const Liveness *live, int32_t position) {
    Phase phase = live->graph->nodes.items[position].phase;
    return live->program->is_joint && phase == PHASE_BACKWARD ? PHASE_FORWARD : phase;
}

static bool is_in_area(const Liveness *live, const Buffer *buffer, Phase first, Phase last) {
    return buffer->size_bytes > 0 && phase_of(live, buffer->first) == first &&
           phase_of(live, buffer->last) == last;
}

static convoy_status place_area(Liveness *live, Phase first, Phase last, convoy_error *err) {
    Program *program = live->program;
    int64_t *size_bytes =
        first == last ? &program->segments[first].work_bytes : &program->region_bytes[areas[first][last]];
    BufferList members = {0};
    if (!CVY_RESERVE(members, live->buffers.count))
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < live->buffers.count; i++)
        if (is_in_area(live, &live->buffers.items[i], first, last))
            members.items[members.count++] = live->buffers.items[i];
    *size_bytes = cvy_buffers_place(members.items, members.count);
    bool overlap = *size_bytes >= 0 && cvy_buffers_overlap(members.items, members.count);
    for (int64_t i = 0, next = 0; i < live->buffers.count; i++)
        if (is_in_area(live, &live->buffers.items[i], first, last))
            live->buffers.items[i] = members.items[next++];
    free(members.items);
    if (overlap)
        return CVY_FAIL(err, CONVOY_ERROR_INTERNAL,
                        "two live tensors overlap in the plan; please report this");
    return *size_bytes >= 0 ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static convoy_status assign(Liveness *live, convoy_error *err) {
    Program *program = live->program;
    if (!live->last_use || !live->buffer_of || !collect_buffers(live))
        return CVY_OUT_OF_MEMORY(err);
    for (int first = 0; first < PHASE_COUNT; first++)
        for (int last = first; last < PHASE_COUNT; last++)
            CVY_TRY(place_area(live, first, last, err));
    for (int32_t i = 0; i < program->call_count; i++)
        program->calls[i].scratch_offset_bytes = live->buffers.items[1 + i].offset_bytes;
    for (TensorId id = 1; id < live->graph->tensors.count; id++) {
        if (!live->buffer_of[id])
            continue;
        const Buffer *buffer = &live->buffers.items[live->buffer_of[id]];
        Tensor *tensor = cvy_graph_tensor(live->graph, id);
        tensor->offset_bytes = buffer->offset_bytes;
        tensor->region = areas[phase_of(live, buffer->first)][phase_of(live, buffer->last)];
    }
    return CONVOY_OK;
}

convoy_status cvy_assign_offsets(Graph *graph, Program *program, convoy_error *err) {
    Liveness live = {graph, program, cvy_graph_tensor_map(graph), cvy_graph_tensor_map(graph)};
    convoy_status status = assign(&live, err);
    free(live.last_use);
    free(live.buffer_of);
    free(live.buffers.items);
    return status;
}
