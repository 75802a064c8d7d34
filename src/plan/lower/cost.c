#include "plan/lower/cost.h"

#include "passes/passes.h"

/* Round figures for the FLOPs that a device does while a byte moves: in its own memory, and to a neighbour.
 */
typedef struct {
    double memory_byte, link_byte;
} ByteCosts;

static ByteCosts byte_costs(const PlanRequest *request) {
    if (request->backend->ops->uses_host_memory)
        return (ByteCosts){4, 12};
    return request->dtype == DTYPE_F32 ? (ByteCosts){30, 400} : (ByteCosts){120, 1600};
}

Phase cvy_node_kind(const Graph *graph, const Node *node) {
    return node->is_recomputed                        ? PHASE_FORWARD
           : cvy_node_is_weight_gradient(graph, node) ? PHASE_WEIGHTS
                                                      : node->phase;
}

double cvy_node_cost(const PlanRequest *request, const Graph *graph, const Node *node) {
    NodeSpec spec = cvy_node_spec(graph, node);
    double cost =
        (double)cvy_spec_flops(&spec) + (double)cvy_spec_bytes(&spec) * byte_costs(request).memory_byte;
    return request->cost_factors
               ? cost * request->cost_factors[node->layer].by_phase[cvy_node_kind(graph, node)]
               : cost;
}

double cvy_transfer_cost(const PlanRequest *request, double size_bytes) {
    return size_bytes * byte_costs(request).link_byte;
}
