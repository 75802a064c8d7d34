/* The time of a planned step on a named GPU, from its counts. */
#pragma once

#include "convoy/plan.h"
#include "frame/command.h"

convoy_status cvy_report_estimate(Invocation *call, const convoy_plan *plan, const char *card,
                                  convoy_error *err);
