#include "plan/step/schedule.h"

#include "base/sizes.h"

typedef Turn Schedule(int stage, int stages, int chunks, int index);

/*  F0 F1 F2 F3 .. .. B3 B2 B1 B0
 *  .. F0 F1 F2 F3 B3 B2 B1 B0 ..  */
static Turn gpipe(int stage, int stages, int chunks, int index) {
    (void)stage, (void)stages;
    return index < chunks ? (Turn){PHASE_FORWARD, index} : (Turn){PHASE_BACKWARD, 2 * chunks - 1 - index};
}

/*  F0 F1 .. B0 F2 B1 F3 B2 .. B3
 *  .. F0 B0 F1 B1 F2 B2 F3 B3 ..  */
static Turn one_forward_one_backward(int stage, int stages, int chunks, int index) {
    int ahead = (int)cvy_min(stages - 1 - stage, chunks), steady = index - ahead;
    if (index < ahead)
        return (Turn){PHASE_FORWARD, index};
    if (steady >= 2 * (chunks - ahead))
        return (Turn){PHASE_BACKWARD, index - chunks};
    return steady % 2 == 0 ? (Turn){PHASE_FORWARD, ahead + steady / 2} : (Turn){PHASE_BACKWARD, steady / 2};
}

static Schedule *const schedules[] = {[SCHEDULE_1F1B] = one_forward_one_backward, [SCHEDULE_GPIPE] = gpipe};

Turn cvy_schedule_turn(ScheduleKind kind, int stage, int stages, int chunks, int index) {
    return schedules[kind](stage, stages, chunks, index);
}

int cvy_schedule_in_flight(ScheduleKind kind, int stage, int stages, int chunks) {
    int open = 0, most = 0;
    for (int index = 0; index < 2 * chunks; index++) {
        open += cvy_schedule_turn(kind, stage, stages, chunks, index).phase == PHASE_FORWARD ? 1 : -1;
        most = (int)cvy_max(most, open);
    }
    return most;
}
