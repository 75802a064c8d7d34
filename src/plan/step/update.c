#include "plan/step/update.h"

#include "base/sizes.h"
#include "ir/model.h"
#include "plan/step/emit.h"

static TensorId add_range(StepBuilder *step, Side side, Region region, Interval range) {
    Tensor tensor = cvy_tensor_table(1, range.end - range.begin);
    const PlanRequest *request = &step->worker->setup->request;
    tensor.dtype = region == REGION_COMPRESSED ? request->compression
                   : region == REGION_FILTERS  ? request->dtype
                                               : DTYPE_F32;
    tensor.region = region;
    tensor.offset_bytes = range.begin * cvy_dtype_bytes(tensor.dtype);
    return cvy_graph_add_tensor(&step->graphs[side], tensor);
}

static TensorId add_statistics(StepBuilder *step, Region region) {
    Tensor table =
        cvy_tensor_table(region == REGION_TRACKED ? 3 : 2, step->worker->station->state.statistic_channels);
    table.region = region;
    return cvy_graph_add_tensor(&step->graphs[SIDE_DEVICE], table);
}

static TensorId add_control(StepBuilder *step, Side side, bool of_head) {
    int64_t first = of_head ? CONTROL_COUNT : 0;
    return add_range(step, side, REGION_CONTROL, (Interval){first, first + CONTROL_COUNT});
}

static TensorId add_summary(StepBuilder *step, Side side) {
    return add_range(step, side, REGION_SUMMARY, (Interval){0, step->worker->summary_count});
}

/* Consecutive nodes share one instruction. */
static void run_node(StepBuilder *step, Side side, Node node) {
    const Program *program = &step->worker->updates[side];
    InstructionList *list = step->list;
    int32_t index = (int32_t)step->graphs[side].nodes.count;
    cvy_graph_add_node(&step->graphs[side], node);
    if (list->instructions.count > 0 &&
        list->instructions.items[list->instructions.count - 1].program == program)
        list->instructions.items[list->instructions.count - 1].end = index + 1;
    else
        cvy_emit(list, (Instruction){INSTRUCTION_RUN, "update", -1, program, index, index + 1, side});
}

static void zero(StepBuilder *step, Region region, int64_t count) {
    if (count > 0)
        run_node(step, SIDE_DEVICE,
                 (Node){OP_ZERO, .operands = {[ROLE_RESULT] = add_range(step, SIDE_DEVICE, region,
                                                                        (Interval){0, count})}});
}

void cvy_update_clear(StepBuilder *step) {
    const StateTable *state = &step->worker->station->state;
    zero(step, REGION_GRADIENTS, state->trained_count);
    zero(step, REGION_TRACKED, state->tracks_statistics ? 3 * state->statistic_channels : 0);
}

void cvy_update_cast_filters(StepBuilder *step) {
    Interval all = {0, step->worker->station->state.weight_count};
    if (!step->worker->setup->request.casts_filters_once || all.end == 0)
        return;
    Node cast = {OP_MAP};
    cast.operands[ROLE_X] = add_range(step, SIDE_DEVICE, REGION_WEIGHTS, all);
    cast.operands[ROLE_RESULT] = add_range(step, SIDE_DEVICE, REGION_FILTERS, all);
    run_node(step, SIDE_DEVICE, cast);
}

void cvy_update_cast(StepBuilder *step, Interval range, bool compresses) {
    if (range.begin == range.end)
        return;
    Node cast = {OP_MAP};
    cast.operands[compresses ? ROLE_X : ROLE_RESULT] = add_range(step, SIDE_DEVICE, REGION_GRADIENTS, range);
    cast.operands[compresses ? ROLE_RESULT : ROLE_X] = add_range(step, SIDE_DEVICE, REGION_COMPRESSED, range);
    run_node(step, SIDE_DEVICE, cast);
}

void cvy_update_pool_statistics(StepBuilder *step) {
    const WorkerPlan *worker = step->worker;
    if (!worker->station->state.tracks_statistics)
        return;
    Node pool = {OP_BN_POOL};
    pool.attributes.norm.factor = 1.0f / (float)worker->setup->request.replicas;
    pool.operands[ROLE_X] = add_statistics(step, REGION_TRACKED);
    pool.operands[ROLE_RESULT] = add_statistics(step, REGION_POOLED);
    run_node(step, SIDE_DEVICE, pool);
    cvy_emit_collective(worker, step->list, COMM_ALL_REDUCE, REGION_POOLED,
                        (Interval){0, 2 * worker->station->state.statistic_channels}, 0);
}

static void add_squares(StepBuilder *step, Region region, Interval range, int64_t summary_index) {
    if (range.begin >= range.end)
        return;
    Node sum = {OP_SUM_SQUARES};
    sum.operands[ROLE_X] = add_range(step, SIDE_DEVICE, region, range);
    sum.operands[ROLE_CONTROL] = region == REGION_GRADIENTS ? add_control(step, SIDE_DEVICE, false) : 0;
    sum.operands[ROLE_TARGET] =
        add_range(step, SIDE_DEVICE, REGION_SUMMARY, (Interval){summary_index, summary_index + 1});
    run_node(step, SIDE_DEVICE, sum);
}

static OptimizerRule rule_of(const PlanRequest *request, int variable) {
    OptimizerRule rule = request->optimizer;
    bool is_lars = rule.kind == OPTIMIZER_LARS,
         is_filter = cvy_model_variable(request->model, variable)->rank > 1;
    rule.norm_index = is_lars && is_filter ? SUMMARY_COUNT + 2 * variable : -1;
    if (!is_filter && (is_lars || request->decay_spares_norm_and_bias))
        rule.weight_decay = 0;
    return rule;
}

/* The part of a trained variable, with the zeros that pad it, that lies within `limits`; may be empty. */
static Interval piece_of(const WorkerPlan *worker, int variable, Interval limits) {
    const Placement *placement = &worker->station->state.placements[variable];
    int64_t count = cvy_round_up(cvy_model_variable(worker->setup->request.model, variable)->count,
                                 BUFFER_ALIGNMENT / sizeof(float));
    if (!placement->is_trained)
        return (Interval){0};
    return (Interval){cvy_max(placement->offset, limits.begin),
                      cvy_min(placement->offset + count, limits.end)};
}

/* Each replica measures only its share, so the sum over all workers counts every value once. */
static void measure_norms(StepBuilder *step) {
    const WorkerPlan *worker = step->worker;
    const StateTable *state = &worker->station->state;
    Interval share = cvy_state_share(state, worker->replica);
    add_squares(step, REGION_GRADIENTS, share, SUMMARY_GRAD_SQUARES);
    for (int variable = 0; variable < cvy_model_variable_count(worker->setup->request.model); variable++) {
        int32_t norm_index = rule_of(&worker->setup->request, variable).norm_index;
        if (norm_index < 0)
            continue;
        add_squares(step, REGION_GRADIENTS, piece_of(worker, variable, share), norm_index);
        add_squares(step, REGION_WEIGHTS, piece_of(worker, variable, share), norm_index + 1);
    }
}

static void optimize(StepBuilder *step, Interval range, OptimizerRule rule, bool of_head) {
    Side side = step->worker->update_side;
    if (range.begin >= range.end)
        return;
    Node node = {OP_OPTIMIZER, .attributes.optimizer = rule};
    node.operands[ROLE_X] = add_range(step, side, REGION_GRADIENTS, range);
    node.operands[ROLE_TARGET] = add_range(step, side, REGION_WEIGHTS, range);
    node.operands[ROLE_CONTROL] = add_control(step, side, of_head);
    node.operands[ROLE_SUMMARY] = add_summary(step, side);
    for (int slot = SLOT_OPTIMIZER0; slot <= SLOT_OPTIMIZER1; slot++)
        if (cvy_slot_is_kept(&step->worker->setup->request, slot))
            node.operands[ROLE_TARGET2 + slot - SLOT_OPTIMIZER0] =
                add_range(step, side, REGION_WEIGHTS + slot, range);
    run_node(step, side, node);
}

/* Neighbours under the same rule become one node. */
static void optimize_applied_range(StepBuilder *step) {
    const WorkerPlan *worker = step->worker;
    Interval run = {0};
    bool run_is_head = false;
    OptimizerRule run_rule = worker->setup->request.optimizer;
    for (int variable = 0; variable < cvy_model_variable_count(worker->setup->request.model); variable++) {
        Interval piece = piece_of(worker, variable, worker->applied);
        OptimizerRule rule = rule_of(&worker->setup->request, variable);
        if (piece.begin >= piece.end)
            continue;
        bool is_head = cvy_model_variable(worker->setup->request.model, variable)->is_head;
        if (piece.begin != run.end || is_head != run_is_head || rule.weight_decay != run_rule.weight_decay ||
            rule.norm_index != run_rule.norm_index) {
            optimize(step, run, run_rule, run_is_head);
            run.begin = piece.begin;
        }
        run.end = piece.end;
        run_rule = rule;
        run_is_head = is_head;
    }
    optimize(step, run, run_rule, run_is_head);
}

/* target += momentum * (x - target), unless the step is skipped. The op takes a table of two rows. */
static void move_towards(StepBuilder *step, Side side, Region target, Region x, Interval range,
                         float momentum) {
    if (range.begin >= range.end || momentum == 0)
        return;
    Node node = {OP_BN_COMMIT, .attributes.norm.momentum = momentum};
    Tensor table = cvy_tensor_table(2, (range.end - range.begin) / 2);
    table.offset_bytes = range.begin * (int64_t)sizeof(float);
    table.region = x;
    node.operands[ROLE_X] = cvy_graph_add_tensor(&step->graphs[side], table);
    table.region = target;
    node.operands[ROLE_TARGET] = cvy_graph_add_tensor(&step->graphs[side], table);
    node.operands[ROLE_SUMMARY] = add_summary(step, side);
    run_node(step, side, node);
}

void cvy_update_apply(StepBuilder *step) {
    const WorkerPlan *worker = step->worker;
    Interval summary = {0, worker->summary_count};
    measure_norms(step);
    cvy_emit_collective(worker, step->list, COMM_ALL_REDUCE, REGION_SUMMARY, summary, 0);
    cvy_emit_wait(step->list, "agree on the step");

    if (worker->update_side == SIDE_HOST) {
        cvy_emit_copy(worker, step->list, SIDE_HOST, REGION_CONTROL, (Interval){0, CONTROL_REGION_COUNT});
        cvy_emit_copy(worker, step->list, SIDE_HOST, REGION_SUMMARY, summary);
        cvy_emit_copy(worker, step->list, SIDE_HOST, REGION_GRADIENTS, worker->applied);
    }
    const PlanRequest *request = &worker->setup->request;
    optimize_applied_range(step);
    move_towards(step, worker->update_side, REGION_WEIGHTS + SLOT_AVERAGE, REGION_WEIGHTS, worker->applied,
                 request->average_momentum);
    if (worker->update_side == SIDE_HOST)
        cvy_emit_copy(worker, step->list, SIDE_DEVICE, REGION_WEIGHTS, worker->applied);

    const StateTable *state = &worker->station->state;
    Interval statistics = {0, state->tracks_statistics ? 2 * state->statistic_channels : 0};
    move_towards(step, SIDE_DEVICE, REGION_RUNNING, REGION_POOLED, statistics, request->bn_momentum);
    move_towards(step, SIDE_DEVICE, REGION_RUNNING_AVERAGE, REGION_RUNNING, statistics,
                 request->average_momentum);
}

void cvy_update_bind_scratch(StepBuilder *step) {
    WorkerPlan *worker = step->worker;
    Arena *host = &worker->arenas[SIDE_HOST];
    for (int64_t i = 0; i < step->list->instructions.count; i++) {
        Instruction *run = &step->list->instructions.items[i];
        if (run->program == &worker->updates[SIDE_DEVICE])
            run->regions[REGION_WORK] = cvy_new_buffer(step->list, run->program->segments[0].work_bytes);
        else if (run->program == &worker->updates[SIDE_HOST])
            run->regions[REGION_WORK] = (Place){0, host->size_bytes};
    }
    host->size_bytes += worker->updates[SIDE_HOST].segments[0].work_bytes;
}
