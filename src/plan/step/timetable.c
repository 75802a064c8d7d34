#include "plan/step/timetable.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double *end_of(const Timetable *table, Turn turn) {
    return &table->ends[((int64_t)turn.stage * table->chunks + turn.chunk) * PHASE_COUNT + turn.phase];
}

Turn cvy_timetable_source(const Timetable *table, Turn turn) {
    turn.stage += turn.phase == PHASE_FORWARD ? -1 : 1;
    turn.stage = turn.stage < table->stage_count && turn.phase != PHASE_WEIGHTS ? turn.stage : -1;
    return turn;
}

/* Of two that are sent at once, the one downstream comes first: a stage passes on a chunk before it takes
 * another. */
int cvy_timetable_compare(const Timetable *table, Turn a, Turn b) {
    if (*end_of(table, a) != *end_of(table, b))
        return *end_of(table, a) < *end_of(table, b) ? -1 : 1;
    if (a.phase != b.phase)
        return (int)b.phase - (int)a.phase;
    return a.phase == PHASE_FORWARD ? b.stage - a.stage : a.stage - b.stage;
}

/* Gives times to the station's turns from *next on, as far as their sources have theirs. */
static bool advance(Timetable *table, const StageCost *costs, int station) {
    const TurnList *list = &table->stations[station];
    int64_t *next = &table->next[station];
    int64_t from = *next;
    for (; *next < list->turns.count; ++*next) {
        Turn turn = list->turns.items[*next], source = cvy_timetable_source(table, turn);
        double arrival = source.stage < 0 ? 0 : *end_of(table, source);
        if (source.stage >= 0 && arrival == 0)
            break;
        if (source.stage >= 0)
            arrival += costs[source.stage > turn.stage ? source.stage : turn.stage].entry;
        double idle_from = *next ? *end_of(table, list->turns.items[*next - 1]) : 0;
        *end_of(table, turn) = fmax(idle_from, arrival) + fmax(costs[turn.stage].by_phase[turn.phase], 1);
    }
    return *next > from;
}

double cvy_timetable_time(Timetable *table, const StageCost *costs) {
    size_t count = (size_t)table->stage_count * (size_t)table->chunks * PHASE_COUNT;
    memset(table->ends, 0, count * sizeof *table->ends);
    memset(table->next, 0, (size_t)table->station_count * sizeof *table->next);
    for (bool progress = true; progress;) {
        progress = false;
        for (int i = 0; i < table->station_count; i++)
            progress |= advance(table, costs, i);
    }
    double last = 0;
    for (const TurnList *list = table->stations; list < table->stations + table->station_count; list++)
        last = fmax(last, *end_of(table, list->turns.items[list->turns.count - 1]));
    return last;
}

convoy_status cvy_timetable_create(const PlanRequest *request, bool trains, Timetable *table,
                                   convoy_error *err) {
    int stations = request->stages, stages = cvy_stage_count(request);
    *table = (Timetable){calloc((size_t)stations, sizeof *table->stations),
                         calloc((size_t)stations, sizeof *table->next),
                         calloc((size_t)stages * (size_t)request->chunks * PHASE_COUNT, sizeof *table->ends),
                         stations,
                         stages,
                         request->chunks};
    StageCost *costs = calloc((size_t)stages, sizeof *costs);
    bool is_made = table->stations && table->next && table->ends && costs;
    for (int i = 0; is_made && i < stations; i++) {
        TurnList *list = &table->stations[i];
        cvy_schedule(request->schedule)->list_turns(request, i, list);
        int64_t kept = 0;
        for (int64_t turn = 0; turn < list->turns.count; turn++)
            if (trains || list->turns.items[turn].phase == PHASE_FORWARD)
                list->turns.items[kept++] = list->turns.items[turn];
        list->turns.count = kept;
        is_made = !list->out_of_memory;
    }
    for (int i = 0; is_made && i < stages; i++)
        costs[i] = (StageCost){{1, cvy_schedule(request->schedule)->splits_backward ? 1 : 2, 1}};
    if (is_made)
        cvy_timetable_time(table, costs);
    free(costs);
    return is_made ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

void cvy_timetable_release(Timetable *table) {
    for (int i = 0; table->stations && i < table->station_count; i++)
        free(table->stations[i].turns.items);
    free(table->stations);
    free(table->next);
    free(table->ends);
    *table = (Timetable){0};
}
