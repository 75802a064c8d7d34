/* The turns of all stations, and when each would end if no message ever made its sender wait.
 */
#pragma once

#include "base/error.h"
#include "plan/step/schedule.h"

/* For one chunk. */
typedef struct {
    double by_phase[PHASE_COUNT];
    double entry; /* of a message between it and the stage before, where that is on another station */
} StageCost;

typedef struct {
    TurnList *stations;
    int64_t *next; /* by station, while it is timed */
    double *ends;  /* by stage, chunk and phase */
    int station_count, stage_count, chunks;
} Timetable;

/* Without `trains` it holds the forward turns alone. The times are those of stages that all cost the same. */
convoy_status cvy_timetable_create(const PlanRequest *request, bool trains, Timetable *table,
                                   convoy_error *err);
void cvy_timetable_release(Timetable *table);
/* Times it anew, with a cost for each stage, and returns when its last turn ends. */
double cvy_timetable_time(Timetable *table, const StageCost *costs);

/* The turn of a neighbouring stage whose result this one needs. Its stage is -1 where there is none. */
Turn cvy_timetable_source(const Timetable *table, Turn turn);
/* Orders the messages of a whole pipeline by the turns that send them. A worker carries out its transfers one
 * after another, and where all keep to one order, the earliest that is open can always finish. */
int cvy_timetable_compare(const Timetable *table, Turn a, Turn b);
