/* Each distinct node of a chunk's pass runs alone, on zeros, a few times. */
#include "exec/layer_times.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "ir/model.h"
#include "plan/lower/cost.h"
#include "plan/step/resolve.h"

enum { TIMED_RUNS = 4 };

static convoy_status time_kernel(Backend *backend, void *kernel, void *const *operands, void *scratch,
                                 double *least_ns, convoy_error *err) {
    *least_ns = INFINITY;
    for (int run = 0; run < TIMED_RUNS; run++) {
        int64_t start_ns = cvy_now_ns();
        CVY_TRY(backend->ops->run(backend, kernel, operands, scratch, err));
        CVY_TRY(backend->device->synchronize(backend->device, LANE_COMPUTE, err));
        *least_ns = fmin(*least_ns, (double)(cvy_now_ns() - start_ns));
    }
    return CONVOY_OK;
}

static convoy_status time_signature(Backend *backend, const Signature *signature, double *elapsed_ns,
                                    convoy_error *err) {
    const NodeSpec *spec = &signature->spec;
    int64_t offsets[ROLE_COUNT], size_bytes = cvy_round_up(signature->info.scratch_bytes, BUFFER_ALIGNMENT);
    for (int role = 0; role < ROLE_COUNT; role++) {
        const TensorSpec *tensor = &spec->operands[role];
        offsets[role] = size_bytes;
        if (cvy_spec_has(spec, role))
            size_bytes +=
                cvy_round_up(cvy_spec_pixels(tensor) * tensor->pixel_stride * cvy_dtype_bytes(tensor->dtype),
                             BUFFER_ALIGNMENT);
    }
    void *kernel, *memory, *operands[ROLE_COUNT];
    CVY_TRY(backend->ops->prepare(backend, spec, &kernel, err));
    convoy_status status =
        backend->device->allocate(backend->device, MEMORY_DEVICE, size_bytes, &memory, err);
    if (status == CONVOY_OK) {
        for (int role = 0; role < ROLE_COUNT; role++)
            operands[role] = cvy_spec_has(spec, role) ? (char *)memory + offsets[role] : NULL;
        status = time_kernel(backend, kernel, operands, memory, elapsed_ns, err);
        backend->device->release(backend->device, MEMORY_DEVICE, memory, size_bytes);
    }
    backend->ops->release(backend, kernel);
    return status;
}

/* The factors leave the whole model's cost as it was, so that messages keep their weight. */
static convoy_status compare(const PlanRequest *request, Backend *backend, const Graph *graph,
                             const Program *program, LayerCost *factors, convoy_error *err) {
    int layers = cvy_model_layer_count(request->model);
    double *times = calloc((size_t)program->signatures.count, sizeof *times), all_ns = 0, all_cost = 0;
    LayerCost *costs = calloc((size_t)layers, sizeof *costs);
    convoy_status status = times && costs ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < program->signatures.count && status == CONVOY_OK; i++)
        status = time_signature(backend, &program->signatures.items[i], &times[i], err);
    for (int32_t i = 0; i < program->call_count && status == CONVOY_OK; i++) {
        const Node *node = &graph->nodes.items[i];
        double elapsed_ns = times[program->calls[i].signature], cost = cvy_node_cost(request, graph, node);
        factors[node->layer].by_phase[cvy_node_kind(graph, node)] += elapsed_ns;
        costs[node->layer].by_phase[cvy_node_kind(graph, node)] += cost;
        all_ns += elapsed_ns, all_cost += cost;
    }
    for (int layer = 0; layer < layers && status == CONVOY_OK; layer++)
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            double *factor = &factors[layer].by_phase[phase], cost = costs[layer].by_phase[phase];
            *factor = cost > 0 ? *factor / all_ns * all_cost / cost : 1;
        }
    free(times);
    free(costs);
    return status;
}

convoy_status cvy_time_layers(const PlanRequest *request, const BackendConfig *config, LayerCost *factors,
                              convoy_error *err) {
    PlanRequest candidates[MAX_CANDIDATES];
    cvy_list_candidates(request, candidates);
    PlanSetup setup;
    Station whole = {0, {1, {{0, cvy_model_layer_count(request->model)}}}};
    Graph graph = {0};
    Program program = {0};
    Backend *backend = NULL;
    convoy_status status = cvy_setup_create(candidates, &setup, err);
    if (status == CONVOY_OK)
        status = cvy_state_create(&setup.request, whole.layers.stages, 1, &whole.state, err);
    if (status == CONVOY_OK)
        status = cvy_stage_graph(&setup.request, &whole, (StageVariant){0, setup.chunk_size, request->trains},
                                 &graph, err);
    if (status == CONVOY_OK)
        status = cvy_program_create(&graph, request->backend, true, &program, err);
    if (status == CONVOY_OK)
        status = request->backend->ops->open(config, &backend, err);
    if (status == CONVOY_OK) {
        status = compare(&setup.request, backend, &graph, &program, factors, err);
        backend->ops->close(backend);
    }
    cvy_program_release(&program);
    cvy_graph_release(&graph);
    cvy_station_release(&whole);
    cvy_setup_release(&setup);
    return status;
}
