/* The time of a planned step on a named GPU, from its counts. */
#pragma once

#include "convoy/plan.h"
#include "frame/command.h"

typedef struct {
    const char *card;
    double seconds, images_per_second; /* of one replica */
} Estimate;

convoy_status cvy_estimate_step(const convoy_plan *plan, const char *card, Estimate *estimate,
                                convoy_error *err);
void cvy_report_estimate(Invocation *call, const Estimate *estimate);
