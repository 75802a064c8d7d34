#include "plan/search/layer_costs.h"

#include <stdlib.h>

#include "ir/model.h"
#include "ops/op_table.h"
#include "plan/step/strategy.h"

/* `layers[l]` collects layer l alone. */
static void add_graph_costs(const Graph *graph, StageVariant variant, int32_t *makers, LayerTotals *layers) {
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        NodeSpec spec = cvy_node_spec(graph, node);
        double flops = (double)cvy_spec_flops(&spec) / variant.images;
        if (node->is_recomputed)
            layers[node->layer].recomputed_flops += flops;
        else if (!variant.recomputes)
            layers[node->layer].flops += flops;
        for (int role = 0; role < ROLE_FIRST_STATE; role++) {
            TensorId root = cvy_graph_root(graph, node->operands[role], NULL);
            const Tensor *tensor = cvy_graph_tensor(graph, root);
            if (!tensor->is_batched || tensor->region != REGION_WORK)
                continue;
            if (node->phase == PHASE_FORWARD && role >= ROLE_FIRST_WRITTEN)
                makers[root] = node->layer + 1;
            if (node->phase == PHASE_BACKWARD && makers[root]) {
                layers[makers[root] - 1].stash_bytes[variant.recomputes] +=
                    (double)cvy_tensor_bytes(tensor) / variant.images;
                makers[root] = 0;
            }
        }
    }
}

static convoy_status add_variant(const PlanSetup *setup, const Station *whole, bool recomputes,
                                 LayerTotals *layers, convoy_error *err) {
    StageVariant variant = {0, setup->chunk_size, setup->request.trains, recomputes};
    Graph graph = {0};
    convoy_status status = cvy_stage_graph(&setup->request, whole, variant, &graph, err);
    int32_t *makers = cvy_graph_tensor_map(&graph);
    if (status == CONVOY_OK && !makers)
        status = CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        add_graph_costs(&graph, variant, makers, layers);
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
    cvy_state_release(&whole.state);
    if (status != CONVOY_OK) {
        free(totals);
        return status;
    }
    for (int i = 1; i <= count; i++) {
        totals[i].flops += totals[i - 1].flops;
        totals[i].recomputed_flops += totals[i - 1].recomputed_flops;
        totals[i].model_bytes += totals[i - 1].model_bytes;
        for (int mode = 0; mode < 2; mode++)
            totals[i].stash_bytes[mode] += totals[i - 1].stash_bytes[mode];
    }
    *out = totals;
    return CONVOY_OK;
}
