/* The schedules and scopes that a request leaves open, and questions about whether any of them fits. */
#pragma once

#include "plan/search/choose.h"

enum { MAX_CANDIDATES = 3 * SCHEDULE_AUTO };

/* Each names its schedule and scope; the scopes of a schedule follow each other, `layer` first. At least one.
 */
int cvy_list_candidates(const PlanRequest *request, PlanRequest candidates[MAX_CANDIDATES]);

/* Only asks whether a request fits, which is quicker: CONVOY_ERROR_MEMORY comes without advice. */
convoy_status cvy_plan_check_fit(const PlanRequest *request, convoy_error *err);
/* The largest batch that fits the request's memory limit. */
convoy_status cvy_plan_largest_batch(const PlanRequest *request, int *batch, convoy_error *err);
/* For a request that does not fit: fails, and says what it needs and what would fit. */
convoy_status cvy_plan_refuse(const PlanRequest *request, convoy_error *err);
