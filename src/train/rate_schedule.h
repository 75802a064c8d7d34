/* The learning rate as a function of the step. */
#pragma once

#include "job/length.h"

/* Steps count from 0. The schedule spans the epochs where there are any, and past its end the rate stays. */
double cvy_rate_at(const Config *config, const RunLength *length, int64_t step);
