#pragma once

#include "plan/search/fit.h"
#include "plan/search/layer_costs.h"

/* Finds the cuts whose slowest stage costs least, recomputation and messages included. Stage s gets the
 * layers from cuts[s] to cuts[s + 1]. With `limit_bytes`, where each station has one stage, it takes only
 * cuts that keep within it, and fills a fit for each, unless *found is false. */
convoy_status cvy_find_split(const PlanSetup *setup, const LayerTotals *totals, int64_t limit_bytes,
                             int *cuts, StationFit *fits, bool *found, convoy_error *err);
