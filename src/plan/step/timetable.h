/* The turns of all stations, and when each would end if messages took no time and never made a sender wait.
 */
#pragma once

#include "base/error.h"
#include "plan/step/schedule.h"

typedef struct {
    TurnList *stations;
    double *ends; /* by stage, chunk and phase */
    int station_count, stage_count, chunks;
} Timetable;

/* Without `trains` it holds the forward turns alone. The times are those of stages that all cost the same. */
convoy_status cvy_timetable_create(const PlanRequest *request, bool trains, Timetable *table,
                                   convoy_error *err);
void cvy_timetable_release(Timetable *table);

/* The turn of a neighbouring stage whose result this one needs. Its stage is -1 where there is none. */
Turn cvy_timetable_source(const Timetable *table, Turn turn);
/* Orders the messages of a whole pipeline by the turns that send them. A worker carries out its transfers one
 * after another, and where all keep to one order, the earliest that is open can always finish. */
int64_t cvy_timetable_rank(const Timetable *table, Turn sender);
