#include "plan/search/layer_costs.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "plan/lower/cost.h"
#include "plan/step/strategy.h"

/* `layers[l]` collects layer l alone. */
static void add_graph_costs(const PlanRequest *request, const Graph *graph, StageVariant variant,
                            int32_t *makers, LayerTotals *layers) {
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        double cost = cvy_node_cost(request, graph, node);
        if (node->is_recomputed)
            layers[node->layer].recomputed_cost += cost;
        else if (!variant.repeats_layers)
            layers[node->layer].costs[cvy_node_kind(graph, node)] += cost;
        for (int role = 0; role < ROLE_FIRST_STATE; role++) {
            TensorId root = cvy_graph_root(graph, node->operands[role], NULL);
            const Tensor *tensor = cvy_graph_tensor(graph, root);
            if (!tensor->is_batched || tensor->region != REGION_WORK)
                continue;
            if (node->phase == PHASE_FORWARD && role >= ROLE_FIRST_WRITTEN)
                makers[root] = node->layer + 1;
            if (node->phase == PHASE_BACKWARD && makers[root]) {
                layers[makers[root] - 1].stash_bytes[variant.repeats_layers] +=
                    (double)cvy_tensor_bytes(tensor) / variant.images;
                makers[root] = 0;
            }
        }
    }
}

static convoy_status add_variant(const PlanSetup *setup, const Station *whole, bool recomputes,
                                 LayerTotals *layers, convoy_error *err) {
    StageVariant variant = {0, setup->chunk_size, setup->request.trains, .repeats_layers = recomputes};
    Graph graph = {0};
    convoy_status status = cvy_stage_graph(&setup->request, whole, variant, &graph, err);
    int32_t *makers = cvy_graph_tensor_map(&graph);
    if (status == CONVOY_OK && !makers)
        status = CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        add_graph_costs(&setup->request, &graph, variant, makers, layers);
    free(makers);
    cvy_graph_release(&graph);
    return status;
}

static void add_model_bytes(const PlanRequest *request, const StateTable *state, LayerTotals *layers) {
    double slots = request->host_parameters ? 0 : cvy_divided_slot_count(request);
    if (cvy_strategy(request->strategy)->updates_own_share)
        slots /= request->replicas;
    for (int i = 0; i < cvy_model_variable_count(request->model); i++) {
        const Variable *variable = cvy_model_variable(request->model, i);
        double copies = state->placements[i].is_trained ? 2 + slots : 1;
        layers[variable->layer].model_bytes += copies * (double)variable->count * sizeof(float);
    }
}

/* Each crossing begins after its tensor's layer and ends with its last reader, so running sums give the
 * totals. */
static bool add_crossings(const PlanRequest *request, LayerTotals *layers) {
    Graph graph = request->model->graph;
    int32_t *writers = cvy_graph_writers(&graph);
    for (int64_t i = graph.nodes.count - 1; writers && i >= 0; i--)
        for (int role = 0; role < ROLE_FIRST_WRITTEN; role++) {
            TensorId id = graph.nodes.items[i].operands[role];
            if (!writers[id])
                continue;
            Tensor tensor = *cvy_graph_tensor(&graph, id);
            tensor.dtype = request->dtype;
            layers[graph.nodes.items[writers[id] - 1].layer].crossing_bytes +=
                (double)cvy_tensor_bytes(&tensor);
            layers[graph.nodes.items[i].layer].crossing_bytes -= (double)cvy_tensor_bytes(&tensor);
            writers[id] = 0;
        }
    free(writers);
    return !graph.out_of_memory;
}

convoy_status cvy_layer_totals(const PlanSetup *setup, LayerTotals **out, convoy_error *err) {
    int count = cvy_model_layer_count(setup->request.model);
    Station whole = {0, {1, {{0, count}}, count}};
    CVY_TRY(cvy_state_create(&setup->request, whole.layers.stages, 1, &whole.state, err));
    LayerTotals *totals = calloc((size_t)count + 1, sizeof *totals);
    convoy_status status =
        totals ? add_variant(setup, &whole, false, totals + 1, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK && setup->request.recompute != RECOMPUTE_NEVER)
        status = add_variant(setup, &whole, true, totals + 1, err);
    if (status == CONVOY_OK)
        add_model_bytes(&setup->request, &whole.state, totals + 1);
    if (status == CONVOY_OK && !add_crossings(&setup->request, totals + 1))
        status = CVY_OUT_OF_MEMORY(err);
    cvy_state_release(&whole.state);
    if (status != CONVOY_OK) {
        free(totals);
        return status;
    }
    for (int i = 1; i <= count; i++) {
        for (int phase = 0; phase < PHASE_COUNT; phase++)
            totals[i].costs[phase] += totals[i - 1].costs[phase];
        totals[i].recomputed_cost += totals[i - 1].recomputed_cost;
        totals[i].crossing_bytes += totals[i - 1].crossing_bytes;
        totals[i].model_bytes += totals[i - 1].model_bytes;
        for (int mode = 0; mode < 2; mode++)
            totals[i].stash_bytes[mode] += totals[i - 1].stash_bytes[mode];
    }
    *out = totals;
    return CONVOY_OK;
}

StageCost cvy_stage_cost(const PlanSetup *setup, const LayerTotals *totals, int first, int end,
                         int recomputed_end) {
    const PlanRequest *request = &setup->request;
    const LayerTotals *from = &totals[first],
                      *repeated = &totals[cvy_max(first, cvy_min(end, recomputed_end))];
    StageCost cost = {.entry = cvy_transfer_cost(request, from->crossing_bytes * setup->chunk_size)};
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        bool is_early = phase == PHASE_WEIGHTS && !cvy_schedule(request->schedule)->splits_backward;
        cost.by_phase[is_early ? PHASE_BACKWARD : phase] += totals[end].costs[phase] - from->costs[phase];
    }
    double again =
        (request->scope == SCOPE_STAGE ? 0 : repeated->recomputed_cost - from->recomputed_cost) +
        (request->scope == SCOPE_LAYER ? 0 : repeated->costs[PHASE_FORWARD] - from->costs[PHASE_FORWARD]);
    int spared =
        request->recompute == RECOMPUTE_EXCEPT_LAST ? cvy_chunk_images(setup, request->chunks - 1) : 0;
    cost.by_phase[PHASE_BACKWARD] += again * (request->batch - spared) / request->batch;
    return cost;
}

double cvy_stage_load(const PlanSetup *setup, const LayerTotals *totals, int first, int end,
                      int recomputed_end) {
    StageCost cost = cvy_stage_cost(setup, totals, first, end, recomputed_end);
    double load = 2 * (cost.entry + cvy_stage_cost(setup, totals, end, end, 0).entry);
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        load += cost.by_phase[phase];
    return load;
}
