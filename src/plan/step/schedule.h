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
    const char *name;
    void (*list_turns)(const PlanRequest *request, int station, TurnList *list);
    int virtual_stages; /* on each station, unless it takes any number */
    bool takes_any_virtual_stages;
    bool folds;              /* the stages run out along the stations and back, rather than round and round */
    bool needs_whole_rounds; /* of as many chunks as there are stations */
    bool splits_backward;
    bool keeps_peak;         /* defers no more than leaves the largest station's memory as it is */
    bool overlaps_transfers; /* with computing, at the price of a buffer in each direction */
} Schedule;

const Schedule *cvy_schedule(ScheduleKind kind);

static inline int cvy_stage_count(const PlanRequest *request) {
    return request->stages * request->virtual_stages;
}

int cvy_station_of_stage(const PlanRequest *request, int stage);
