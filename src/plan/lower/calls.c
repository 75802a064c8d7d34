/* Lowers a graph to a program. */
#include "plan/lower/program.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/sizes.h"
#include "ops/op_table.h"
#include "plan/lower/liveness.h"

int32_t cvy_signature_find(const SignatureSet *set, const Signature *signature) {
    for (int32_t i = 0; i < set->count; i++)
        if (set->items[i].hash == signature->hash &&
            memcmp((const char *)&set->items[i].spec, (const char *)&signature->spec, sizeof(NodeSpec)) == 0)
            return i;
    return -1;
}

static convoy_status find_kernel(Program *program, const Backend *backend, const NodeSpec *spec,
                                 int32_t *index, convoy_error *err) {
    Signature signature = {*spec, .hash = cvy_hash(0, spec, sizeof *spec)};
    *index = cvy_signature_find(&program->signatures, &signature);
    if (*index >= 0)
        return CONVOY_OK;
    signature.info = backend->ops->query(backend, spec);
    if (!signature.info.supported) {
        char text[160];
        cvy_spec_describe(spec, text, sizeof text);
        return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                        "the %s back end has no kernel for %s in %s; use a smaller `batch`, or another "
                        "`device` or `precision`",
                        backend->ops->name, text, cvy_dtype_name(spec->operands[ROLE_X].dtype));
    }
    *index = (int32_t)program->signatures.count;
    return CVY_PUSH(program->signatures, signature) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static void lay_out_ports(Graph *graph, Program *program) {
    for (int port = 0; port < PORT_COUNT; port++)
        for (int64_t i = 0; i < graph->ports[port].count; i++) {
            Tensor *tensor = cvy_graph_tensor(graph, graph->ports[port].items[i]);
            tensor->offset_bytes = program->region_bytes[REGION_INPUT + port];
            program->region_bytes[REGION_INPUT + port] +=
                cvy_round_up(cvy_tensor_bytes(tensor), BUFFER_ALIGNMENT);
        }
}

static void resolve_operands(const Graph *graph, const Node *node, Call *call, Program *program) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        int64_t first_channel;
        const Tensor *root =
            cvy_graph_tensor(graph, cvy_graph_root(graph, node->operands[role], &first_channel));
        call->operands[role] =
            (Address){root->region, root->offset_bytes + first_channel * cvy_dtype_bytes(root->dtype)};
        if (node->operands[role] && (int)root->region < REGION_TRANSIENT_COUNT)
            program->segments[node->phase].uses[root->region] = true;
    }
}

static convoy_status lower(Graph *graph, const Backend *backend, Program *program, convoy_error *err) {
    program->call_count = (int32_t)graph->nodes.count;
    program->calls = calloc((size_t)graph->nodes.count + 1, sizeof *program->calls);
    if (!program->calls || graph->out_of_memory)
        return CVY_OUT_OF_MEMORY(err);
    lay_out_ports(graph, program);
    for (int32_t i = 0; i < program->call_count; i++) {
        const Node *node = &graph->nodes.items[i];
        NodeSpec spec = cvy_node_spec(graph, node);
        CVY_TRY(find_kernel(program, backend, &spec, &program->calls[i].signature, err));
        program->calls[i].gathers = node->gathers;
        Segment *segment = &program->segments[node->phase];
        segment->begin = segment->end ? segment->begin : i;
        segment->end = i + 1;
        *(node->is_recomputed ? &program->recomputed_flops : &program->flops) += cvy_spec_flops(&spec);
    }
    CVY_TRY(cvy_assign_offsets(graph, program, err));
    for (int32_t i = 0; i < program->call_count; i++)
        resolve_operands(graph, &graph->nodes.items[i], &program->calls[i], program);
    return CONVOY_OK;
}

convoy_status cvy_program_create(Graph *graph, const Backend *backend, bool is_joint, Program *program,
                                 convoy_error *err) {
    *program = (Program){.is_joint = is_joint};
    convoy_status status = lower(graph, backend, program, err);
    if (status != CONVOY_OK)
        cvy_program_release(program);
    return status;
}

void cvy_program_release(Program *program) {
    free(program->signatures.items);
    free(program->calls);
    *program = (Program){0};
}
