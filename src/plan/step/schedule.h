/* A schedule is the order in which each station gives its chunks their turns. */
#pragma once

#include "ir/graph.h"
#include "plan/lower/request.h"

/* One segment of one stage, for one chunk. Stages are numbered along the model. */
typedef struct {
    Phase phase;
    int stage, chunk;
} Turn;

typedef struct {
    CVY_ARRAY(Turn) turns;
    bool out_of_memory;
} TurnList;

typedef struct {
    void (*list_turns)(const PlanRequest *request, int station, TurnList *list);
    bool overlaps_transfers; /* with computing, at the price of a buffer in each direction */
} Schedule;

const Schedule *cvy_schedule(ScheduleKind kind);

static inline int cvy_stage_count(const PlanRequest *request) {
    return request->stages * request->virtual_stages;
}

int cvy_station_of_stage(const PlanRequest *request, int stage);
