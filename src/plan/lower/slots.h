/* Which slots a job keeps for its trained parameters, and where. */
#pragma once

#include "plan/lower/request.h"

bool cvy_slot_is_kept(const PlanRequest *request, VariableSlot slot);
/* Whether a worker has the slot only for the parameters that it updates, and where it updates them. */
bool cvy_slot_is_divided(VariableSlot slot);
int cvy_divided_slot_count(const PlanRequest *request);
