#include "plan/lower/slots.h"

static bool keeps_one_value(const PlanRequest *request) {
    return request->optimizer.kind != OPTIMIZER_SGD || request->optimizer.momentum != 0;
}

static bool keeps_two_values(const PlanRequest *request) {
    const OptimizerRule *rule = &request->optimizer;
    return rule->kind == OPTIMIZER_ADAMW || (rule->kind == OPTIMIZER_RMSPROP && rule->momentum != 0);
}

static bool keeps_average(const PlanRequest *request) {
    return request->average_momentum > 0;
}

static const struct {
    bool is_divided;
    bool (*is_kept)(const PlanRequest *request); /* NULL for always */
} slots[SLOT_COUNT] = {
    [SLOT_VALUE] = {false},
    [SLOT_OPTIMIZER0] = {true, keeps_one_value},
    [SLOT_OPTIMIZER1] = {true, keeps_two_values},
    [SLOT_AVERAGE] = {true, keeps_average},
    [SLOT_GRADIENT] = {false},
};

bool cvy_slot_is_kept(const PlanRequest *request, VariableSlot slot) {
    return !slots[slot].is_kept || slots[slot].is_kept(request);
}

bool cvy_slot_is_divided(VariableSlot slot) {
    return slots[slot].is_divided;
}

int cvy_divided_slot_count(const PlanRequest *request) {
    int count = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        count += slots[slot].is_divided && cvy_slot_is_kept(request, slot);
    return count;
}
