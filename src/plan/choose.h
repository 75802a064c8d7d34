/* Chooses a job's cuts and recomputation under its memory limit. */
#pragma once

#include "plan/fit.h"

/* Fills one fit for each stage. Where nothing fits, the error says what is needed and what would fit. */
convoy_status cvy_choose_stages(const Job *job, StageFit *fits, convoy_error *err);
