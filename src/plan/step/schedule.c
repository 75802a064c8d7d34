#include "plan/step/schedule.h"

#include "base/sizes.h"

/* Passes over a chunk that does not exist. */
static void add(const PlanRequest *request, TurnList *list, Phase phase, int stage, int chunk) {
    if (chunk >= 0 && chunk < request->chunks)
        list->out_of_memory |= !CVY_PUSH(list->turns, (Turn){phase, stage, chunk});
}

/*  F0 F1 F2 F3 .. .. B3 B2 B1 B0
 *  .. F0 F1 F2 F3 B3 B2 B1 B0 ..  */
static void gpipe(const PlanRequest *request, int station, TurnList *list) {
    for (int chunk = 0; chunk < request->chunks; chunk++)
        add(request, list, PHASE_FORWARD, station, chunk);
    for (int chunk = request->chunks - 1; chunk >= 0; chunk--)
        add(request, list, PHASE_BACKWARD, station, chunk);
}

/*  F0 F1 .. B0 F2 B1 F3 B2 .. B3
 *  .. F0 B0 F1 B1 F2 B2 F3 B3 ..  */
static void one_forward_one_backward(const PlanRequest *request, int station, TurnList *list) {
    int ahead = request->stages - 1 - station;
    for (int chunk = 0; chunk < request->chunks + ahead; chunk++) {
        add(request, list, PHASE_FORWARD, station, chunk);
        add(request, list, PHASE_BACKWARD, station, chunk - ahead);
    }
}

/* 1F1B with backward split, after Qi et al., "Zero Bubble Pipeline Parallelism" (their ZB-H1). A gradient
 * goes upstream before the weight gradients, W, are made, and station s keeps s of those in hand to fill its
 * end.
 *
 *  F0 F1 .. B0 W0 F2 B1 W1 F3 B2 W2 B3 W3
 *  .. F0 B0 F1 B1 W0 F2 B2 W1 F3 B3 W2 W3  */
static void zero_bubble(const PlanRequest *request, int station, TurnList *list) {
    int ahead = request->stages - 1 - station;
    for (int chunk = 0; chunk < request->chunks + ahead + station; chunk++) {
        add(request, list, PHASE_FORWARD, station, chunk);
        add(request, list, PHASE_BACKWARD, station, chunk - ahead);
        add(request, list, PHASE_WEIGHTS, station, chunk - ahead - station);
    }
}

/* 1F1B over several stages on each station, after Narayanan et al., "Efficient Large-Scale Language Model
 * Training on GPU Clusters". A round of chunks passes through all laps before the next one starts. The second
 * lap is in lower case.
 *
 *  F0 F1 f0 f1 F2 b0 F3 b1 f2 B0 f3 B1 .. b2 b3 B2 B3
 *  .. F0 F1 f0 b0 f1 b1 F2 B0 F3 B1 f2 b2 f3 b3 B2 B3  */
static void interleaved(const PlanRequest *request, int station, TurnList *list) {
    int stations = request->stages, laps = request->virtual_stages, round = stations * laps;
    int ahead = 2 * (stations - 1 - station) + (laps - 1) * stations;
    for (int i = 0; i < request->chunks * laps + ahead; i++) {
        int back = i - ahead;
        add(request, list, PHASE_FORWARD, i / stations % laps * stations + station,
            i / round * stations + i % stations);
        if (back >= 0)
            add(request, list, PHASE_BACKWARD, (laps - 1 - back / stations % laps) * stations + station,
                back / round * stations + back % stations);
    }
}

/* Qi et al.'s ZB-V: the first station also holds the last stage, so that backward begins while the pipeline
 * still fills. The way back is in lower case.
 *
 *  F0 F1 F2 f0 b0 w0 f1 b1 w1 F3 B0 W0 f2 b2 w2 B1 W1 f3 b3 w3 B2 W2 B3 W3
 *  .. F0 f0 F1 f1 b0 w0 F2 B0 W0 f2 b1 w1 F3 B1 W1 f3 b2 w2 B2 b3 B3 W2 w3 W3  */
static void zero_bubble_v(const PlanRequest *request, int station, TurnList *list) {
    int stations = request->stages, out = station, back = 2 * stations - 1 - station;
    int chunks = (int)cvy_max(request->chunks, 2 * stations - 1); /* those that do not exist are left out */
    int lead = 2 * (stations - station) - 1;
    for (int chunk = 0; chunk < lead; chunk++)
        add(request, list, PHASE_FORWARD, out, chunk);
    for (int chunk = 0; chunk < station; chunk++) {
        add(request, list, PHASE_FORWARD, back, chunk);
        add(request, list, PHASE_FORWARD, out, lead + chunk);
    }
    for (int chunk = station; chunk < chunks; chunk++) {
        if (chunk >= stations) {
            add(request, list, PHASE_FORWARD, out, lead + station + chunk - stations);
            add(request, list, PHASE_BACKWARD, out, chunk - stations);
            add(request, list, PHASE_WEIGHTS, out, chunk - stations);
        }
        add(request, list, PHASE_FORWARD, back, chunk);
        add(request, list, PHASE_BACKWARD, back, chunk - station);
        add(request, list, PHASE_WEIGHTS, back, chunk - station);
    }
    for (int i = 0; i < stations; i++) {
        add(request, list, PHASE_BACKWARD, out, chunks - stations + i);
        add(request, list, i < station ? PHASE_BACKWARD : PHASE_WEIGHTS, i < station ? back : out,
            i < station ? chunks - station + i : chunks - stations + i - station);
    }
    for (int stage = 0; stage < 2; stage++)
        for (int chunk = chunks - station; chunk < chunks; chunk++)
            add(request, list, PHASE_WEIGHTS, stage ? out : back, chunk);
}

static const Schedule schedules[SCHEDULE_AUTO] = {
    [SCHEDULE_1F1B] = {"1f1b", one_forward_one_backward, 1},
    [SCHEDULE_GPIPE] = {"gpipe", gpipe, 1},
    [SCHEDULE_ZERO_BUBBLE] = {"zero-bubble", zero_bubble, 1, .splits_backward = true, .keeps_peak = true,
                              .overlaps_transfers = true},
    [SCHEDULE_INTERLEAVED] = {"interleaved", interleaved, 2, .takes_any_virtual_stages = true,
                              .needs_whole_rounds = true, .overlaps_transfers = true},
    [SCHEDULE_ZBV] = {"zbv", zero_bubble_v, 2, .folds = true, .splits_backward = true,
                      .overlaps_transfers = true},
};

const Schedule *cvy_schedule(ScheduleKind kind) {
    return &schedules[kind];
}

int cvy_station_of_stage(const PlanRequest *request, int stage) {
    bool returns = schedules[request->schedule].folds && stage / request->stages % 2;
    return returns ? request->stages - 1 - stage % request->stages : stage % request->stages;
}
