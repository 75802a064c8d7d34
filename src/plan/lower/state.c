#include "plan/lower/state.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "passes/passes.h"

enum { ALIGNED_FLOATS = BUFFER_ALIGNMENT / sizeof(float) };

typedef struct {
    int variable, owner;
    int64_t count;
} Tenant;

static int by_size(const void *left, const void *right) {
    const Tenant *a = left, *b = right;
    return a->count != b->count ? (a->count > b->count ? -1 : 1) : a->variable - b->variable;
}

static int by_owner(const void *left, const void *right) {
    const Tenant *a = left, *b = right;
    return a->owner != b->owner ? a->owner - b->owner : a->variable - b->variable;
}

/* Largest first, each to the replica that has least. Sorting by owner then makes each share one range. */
static void balance_owners(Tenant *tenants, int count, int replicas, int64_t *bounds) {
    int64_t *loads = bounds + 1;
    qsort(tenants, (size_t)count, sizeof *tenants, by_size);
    for (int i = 0; i < count; i++) {
        for (int replica = 0; replica < replicas; replica++)
            if (loads[replica] < loads[tenants[i].owner])
                tenants[i].owner = replica;
        loads[tenants[i].owner] += tenants[i].count;
    }
    qsort(tenants, (size_t)count, sizeof *tenants, by_owner);
    for (int replica = 0; replica < replicas; replica++)
        bounds[replica + 1] += bounds[replica];
}

static void place_trained(const PlanRequest *request, StateTable *state, Tenant *tenants, int count) {
    bool whole_tensors = request->shares_whole_tensors;
    if (whole_tensors)
        balance_owners(tenants, count, request->replicas, state->share_bounds);
    for (int i = 0; i < count; i++) {
        state->placements[tenants[i].variable].offset = state->trained_count;
        state->trained_count += tenants[i].count;
    }
    if (whole_tensors)
        return;
    state->trained_count = cvy_round_up(state->trained_count, (int64_t)ALIGNED_FLOATS * request->replicas);
    for (int replica = 0; replica <= request->replicas; replica++)
        state->share_bounds[replica] = state->trained_count / request->replicas * replica;
}

convoy_status cvy_state_create(const PlanRequest *request, const Interval *layers, int count,
                               StateTable *state, convoy_error *err) {
    const Variable *variables = request->model->variables.items;
    *state = (StateTable){0};
    int total = cvy_model_variable_count(request->model);
    state->placements = calloc((size_t)total + 1, sizeof *state->placements);
    state->share_bounds = calloc((size_t)request->replicas + 1, sizeof *state->share_bounds);
    Tenant *tenants = calloc((size_t)total + 1, sizeof *tenants);
    if (!state->placements || !state->share_bounds || !tenants) {
        free(tenants);
        cvy_state_release(state);
        return CVY_OUT_OF_MEMORY(err);
    }

    int trained = 0;
    for (int i = 0; i < total; i++) {
        const Variable *variable = &variables[i];
        const int64_t *shape = variable->shape;
        Placement *placement = &state->placements[i];
        for (int run = 0; run < count; run++)
            placement->is_held |= variable->layer >= layers[run].begin && variable->layer < layers[run].end;
        if (!placement->is_held)
            continue;
        placement->filter_block =
            variable->rank > 1 ? cvy_filter_block(request->backend, shape[0], shape[2], shape[3], shape[1])
                               : 1;
        if (!cvy_variable_is_parameter(variable)) {
            placement->offset = state->statistic_channels;
            state->statistic_channels += variable->kind == VARIABLE_RUNNING_VARIANCE ? variable->count : 0;
            continue;
        }
        state->parameters += variable->count;
        placement->is_trained = request->trains && (!request->freeze_body || variable->is_head);
        if (placement->is_trained) {
            state->trained_parameters += variable->count;
            tenants[trained++] =
                (Tenant){.variable = i, .count = cvy_round_up(variable->count, ALIGNED_FLOATS)};
        }
    }
    place_trained(request, state, tenants, trained);
    free(tenants);

    state->weight_count = state->trained_count;
    for (int i = 0; i < total; i++) {
        Placement *placement = &state->placements[i];
        if (placement->is_held && cvy_variable_is_parameter(&variables[i]) && !placement->is_trained) {
            placement->offset = state->weight_count;
            state->weight_count += cvy_round_up(variables[i].count, ALIGNED_FLOATS);
        }
    }
    state->tracks_statistics = request->trains && !request->freeze_body && state->statistic_channels > 0;
    return CONVOY_OK;
}

void cvy_state_release(StateTable *state) {
    free(state->placements);
    free(state->share_bounds);
    *state = (StateTable){0};
}

void cvy_state_bind(const PlanRequest *request, const StateTable *state, Graph *graph) {
    for (TensorId id = 1; id < graph->tensors.count; id++) {
        Tensor *tensor = cvy_graph_tensor(graph, id);
        if (tensor->region == REGION_SAMPLES)
            tensor->offset_bytes = cvy_sample_bytes(request, tensor->variable);
        bool is_statistic = tensor->region == REGION_RUNNING || tensor->region == REGION_TRACKED;
        if (!is_statistic && tensor->region != REGION_WEIGHTS && tensor->region != REGION_GRADIENTS)
            continue;
        tensor->offset_bytes = state->placements[tensor->variable].offset * (int64_t)sizeof(float);
        if (is_statistic)
            tensor->pixel_stride = state->statistic_channels;
    }
}

void cvy_state_bind_filters(const PlanRequest *request, Graph *graph) {
    for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++) {
        Tensor *filter = cvy_graph_tensor(graph, node->operands[ROLE_WEIGHT]);
        if (node->op != OP_CONV || filter->region != REGION_WEIGHTS)
            continue;
        filter->region = REGION_FILTERS;
        filter->dtype = request->dtype;
        filter->offset_bytes /= 2;
    }
}
