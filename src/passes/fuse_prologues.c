/* Lets readers apply a batch norm's affine step, an activation and a scale themselves, so that the result is
 * never stored. */
#include "passes/passes.h"
#include "passes/uses.h"

static bool is_cheap_producer(const Graph *graph, const Node *node) {
    const TensorId *operands = node->operands;
    if (!cvy_op_def(node->op)->is_map || operands[ROLE_ADDEND] || operands[ROLE_GATE] ||
        operands[ROLE_MOMENTS] || operands[ROLE_GRAD_SUMS])
        return false;
    if (operands[ROLE_SCALE] && node->stages.activation) /* a prologue has them in the other order */
        return false;
    return (operands[ROLE_COEF] || operands[ROLE_SCALE] || node->stages.activation) &&
           cvy_graph_tensor(graph, operands[ROLE_RESULT])->region == REGION_WORK;
}

/* Makes one operand read the producer's input, with the producer's coefficients and scale in these roles. */
static bool bypass(Node *reader, Role role, Role coef_role, Role scale_role, const Node *producer) {
    TensorId scale = producer->operands[ROLE_SCALE];
    if (reader->operands[coef_role] || (scale && reader->operands[scale_role]))
        return false;
    reader->operands[role] = producer->operands[ROLE_X];
    reader->operands[coef_role] = producer->operands[ROLE_COEF];
    if (scale)
        reader->operands[scale_role] = scale;
    return true;
}

static bool absorb_operand(Node *reader, Role role, const Node *producer) {
    Activation activation = producer->stages.activation, own = reader->stages.activation;
    bool scales = producer->operands[ROLE_SCALE];
    const OpDef *def = cvy_op_def(reader->op);
    if (role == ROLE_GATE) /* a gate that can read an activation's result can read its input as well */
        return !scales &&
               (!activation ||
                (activation == reader->stages.gate && cvy_activations[activation].gates_by_result)) &&
               bypass(reader, role, ROLE_GATE_COEF, ROLE_GATE, producer);
    if (role == ROLE_ADDEND)
        return !activation && bypass(reader, role, ROLE_ADDEND_COEF, ROLE_ADDEND_SCALE, producer);
    if (role == ROLE_X && def->is_map)
        return !activation && reader->operands[ROLE_RESULT] &&
               (reader->operands[ROLE_ADDEND] || (own && !cvy_activations[own].gates_by_result)) &&
               bypass(reader, role, ROLE_COEF, ROLE_SCALE, producer);
    if (role != ROLE_X || !def->takes_prologue || ((activation || scales) && reader->stages.x_activation))
        return false;
    reader->stages.x_activation |= activation;
    return bypass(reader, role, ROLE_X_COEF, ROLE_X_SCALE, producer);
}

/* Rewrites `reader` so that it no longer needs the producer's result. */
static bool absorb(const Graph *graph, const Backend *backend, Node *reader, const Node *producer) {
    for (int role = 0; role < ROLE_FIRST_WRITTEN; role++)
        if (reader->operands[role] == producer->operands[ROLE_RESULT] &&
            !absorb_operand(reader, role, producer))
            return false;
    return cvy_backend_accepts(backend, graph, reader);
}

static void dissolve(Graph *graph, const Backend *backend, Uses *readers, Node *producer) {
    TensorId result = producer->operands[ROLE_RESULT];
    bool all_absorb = true;
    for (int32_t use = readers->first[result]; use && all_absorb; use = readers->uses.items[use].next) {
        Node trial = graph->nodes.items[readers->uses.items[use].node];
        all_absorb = trial.is_removed || absorb(graph, backend, &trial, producer);
    }
    for (int32_t use = readers->first[result]; use; use = readers->uses.items[use].next) {
        int32_t index = readers->uses.items[use].node;
        Node trial = graph->nodes.items[index];
        /* Even where the result must be stored, a gate does better to read what its sums read anyway. */
        bool saves_a_read = trial.operands[ROLE_GATE] == result &&
                            trial.operands[ROLE_BN_INPUT] == producer->operands[ROLE_X];
        if (!trial.is_removed && (all_absorb || saves_a_read) && absorb(graph, backend, &trial, producer)) {
            graph->nodes.items[index] = trial;
            cvy_uses_add(readers, graph, producer->operands[ROLE_X], index);
            cvy_uses_add(readers, graph, producer->operands[ROLE_SCALE], index);
        }
    }
    producer->is_removed = all_absorb;
}

void cvy_pass_fuse_prologues(Graph *graph, const Backend *backend) {
    Uses readers = cvy_uses_create(graph, ROLE_FIRST_WRITTEN);
    /* Last first, so that an activation moves into its readers before the affine step that feeds it. */
    for (int64_t i = graph->nodes.count - 1; i >= 0 && !graph->out_of_memory; i--)
        if (is_cheap_producer(graph, &graph->nodes.items[i]))
            dissolve(graph, backend, &readers, &graph->nodes.items[i]);
    cvy_uses_release(&readers);
    cvy_graph_prune(graph);
}
