/* The inside of a plan, for the executor. Each worker makes its own lists from its stage. */
#pragma once

#include "plan/stage.h"

struct Plan {
    Job job;
    Stage *stages;
    StageReport *reports;
    PlanReport report;
};
