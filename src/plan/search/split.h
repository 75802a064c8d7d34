#pragma once

#include "plan/search/fit.h"

/* Finds the cuts whose slowest stage has the fewest FLOPs, recomputed ones included, among those that keep
 * every stage within `limit_bytes` (0 for no limit). Fills one fit for each stage, unless *found is false. */
convoy_status cvy_find_split(const PlanSetup *setup, int64_t limit_bytes, StationFit *fits, bool *found,
                             convoy_error *err);
