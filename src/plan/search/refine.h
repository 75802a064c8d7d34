/* Where backward is split or a station has several stages, equal stages are not the fastest, and the order of
 * the messages matters. Both are settled on the timetable, with the stages' estimated costs. */
#pragma once

#include "plan/search/layer_costs.h"

/* Times the set-up's training for these cuts, which orders its messages to suit them. With `may_move`, it
 * first moves cuts while that shortens the step. */
convoy_status cvy_refine_cuts(PlanSetup *setup, const LayerTotals *totals, int *cuts, bool may_move,
                              convoy_error *err);
