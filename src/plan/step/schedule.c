#include "plan/step/schedule.h"

static void add(TurnList *list, Phase phase, int stage, int chunk) {
    list->out_of_memory |= !CVY_PUSH(list->turns, (Turn){phase, stage, chunk});
}

/*  F0 F1 F2 F3 .. .. B3 B2 B1 B0
 *  .. F0 F1 F2 F3 B3 B2 B1 B0 ..  */
static void gpipe(const PlanRequest *request, int station, TurnList *list) {
    for (int chunk = 0; chunk < request->chunks; chunk++)
        add(list, PHASE_FORWARD, station, chunk);
    for (int chunk = request->chunks - 1; chunk >= 0; chunk--)
        add(list, PHASE_BACKWARD, station, chunk);
}

/*  F0 F1 .. B0 F2 B1 F3 B2 .. B3
 *  .. F0 B0 F1 B1 F2 B2 F3 B3 ..  */
static void one_forward_one_backward(const PlanRequest *request, int station, TurnList *list) {
    int ahead = request->stages - 1 - station;
    for (int chunk = 0; chunk < request->chunks + ahead; chunk++) {
        if (chunk < request->chunks)
            add(list, PHASE_FORWARD, station, chunk);
        if (chunk >= ahead)
            add(list, PHASE_BACKWARD, station, chunk - ahead);
    }
}

static const Schedule schedules[] = {
    [SCHEDULE_1F1B] = {one_forward_one_backward}, [SCHEDULE_GPIPE] = {gpipe}};

const Schedule *cvy_schedule(ScheduleKind kind) {
    return &schedules[kind];
}

int cvy_station_of_stage(const PlanRequest *request, int stage) {
    return stage % request->stages;
}
