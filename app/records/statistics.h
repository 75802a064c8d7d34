#pragma once

#include <stdint.h>

/* NaN for no values. It sorts them. */
double cvy_median(double *values, int64_t count);
/* The largest less the smallest, over the median; NaN for fewer than two values. It sorts them. */
double cvy_spread(double *values, int64_t count);
