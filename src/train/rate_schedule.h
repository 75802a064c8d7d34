/* The learning rate as a function of the step. */
#pragma once

#include "config/options.h"

typedef enum { RATE_CONSTANT, RATE_STEP, RATE_COSINE, RATE_ONECYCLE, RATE_POLY } RateKind;

typedef struct {
    RateKind kind;
    double first_rate, peak_rate, end_rate;
    double gamma, power;
    double warmup_steps, total_steps, steps_per_epoch;
    int milestone_count;
    double milestones[OPTION_LIST_CAPACITY]; /* in epochs */
} RateSchedule;

RateSchedule cvy_rate_schedule(const convoy_options *options, int64_t steps_per_epoch, int64_t total_steps);
/* Steps count from 0. Past the last one the rate stays. */
double cvy_rate_at(const RateSchedule *schedule, int64_t step);
