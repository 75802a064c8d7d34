/* A schedule is the order in which one stage runs its chunks' forward and backward halves. */
#pragma once

#include "ir/graph.h"
#include "plan/lower/request.h"

typedef struct {
    Phase phase;
    int chunk;
} Turn;

/* The index-th of a stage's 2 * chunks turns. */
Turn cvy_schedule_turn(ScheduleKind kind, int stage, int stages, int chunks, int index);
/* The most chunks that are between their forward and backward at once. */
int cvy_schedule_in_flight(ScheduleKind kind, int stage, int stages, int chunks);
