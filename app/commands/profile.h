#pragma once

#include "frame/command.h"
#include "records/bench.h"

/* Collective: measures the arithmetic peak, then prints and records where rank 0's timed steps went. */
convoy_status cvy_profile_report(Invocation *call, convoy_trainer *trainer, const BenchResult *result,
                                 convoy_error *err);
