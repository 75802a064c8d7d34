/* Lets the reference judge a node of a large batch by computing only a few images of it.
 *
 * A repeater is a back end on host memory. Given a node of those few images, it repeats them up to the whole
 * batch on the real back end, runs the whole node there, requires all repetitions to agree, and gives back
 * the first, with any sums over the batch scaled down to it. */
#pragma once

#include "backend/backend.h"
#include "selftest/op_cases.h"

typedef struct {
    Backend base;
    Device host;
    Backend *real;
    int batch, period;
} Repeater;

/* Also cuts the cases, which are nodes of the whole batch, down to the repeated images. Use it in place. */
void cvy_repeater_start(Repeater *repeater, Backend *real, int batch, OpCaseList *cases);
