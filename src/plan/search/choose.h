/* Chooses a job's cuts, recomputation and deferred weight gradients under its memory limit. */
#pragma once

#include "plan/search/fit.h"

/* Fills one fit for each station. Where they do not keep within the limit, they may be left unfilled. May
 * time the set-up anew. */
convoy_status cvy_choose_stages(PlanSetup *setup, StationFit *fits, bool *fitting, convoy_error *err);
/* What the memory limit is held against. */
int64_t cvy_needed_bytes(const PlanRequest *request, const StationFit *fits);
