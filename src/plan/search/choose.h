/* Chooses a job's cuts and recomputation under its memory limit. */
#pragma once

#include "plan/search/fit.h"

/* Fills one fit for each stage. Where nothing fits, the error says what is needed and what would fit. */
convoy_status cvy_choose_stages(const PlanSetup *setup, StationFit *fits, convoy_error *err);

/* Only asks whether a request fits, which is quicker: CONVOY_ERROR_MEMORY comes without advice. */
convoy_status cvy_plan_check_fit(const PlanRequest *request, convoy_error *err);
/* The largest batch that fits the request's memory limit. */
convoy_status cvy_plan_largest_batch(const PlanRequest *request, int *batch, convoy_error *err);
