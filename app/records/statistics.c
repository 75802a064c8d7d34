#include "records/statistics.h"

#include <math.h>
#include <stdlib.h>

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double cvy_median(double *values, int64_t count) {
    if (count == 0)
        return NAN;
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

double cvy_spread(double *values, int64_t count) {
    double median = cvy_median(values, count);
    return count < 2 ? NAN : (values[count - 1] - values[0]) / median;
}
