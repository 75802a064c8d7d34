/* Times a model's layers on this machine, without allocating the model. */
#pragma once

#include "plan/plan.h"

/* Opens the request's back end with `config`, and fills in a PlanRequest's cost_factors. */
convoy_status cvy_time_layers(const PlanRequest *request, const BackendConfig *config, LayerCost *factors,
                              convoy_error *err);
