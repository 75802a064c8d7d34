#include "plan/step/timetable.h"

#include <math.h>
#include <stdlib.h>

static double *end_of(const Timetable *table, Turn turn) {
    return &table->ends[((int64_t)turn.stage * table->chunks + turn.chunk) * PHASE_COUNT + turn.phase];
}

Turn cvy_timetable_source(const Timetable *table, Turn turn) {
    turn.stage += turn.phase == PHASE_FORWARD ? -1 : 1;
    turn.stage = turn.stage < table->stage_count ? turn.stage : -1;
    return turn;
}

/* Of two that are sent at once, the one downstream comes first: a stage passes on a chunk before it takes
 * another. */
int64_t cvy_timetable_rank(const Timetable *table, Turn sender) {
    int64_t places = 2 * (int64_t)table->stage_count;
    return (int64_t)*end_of(table, sender) * places +
           (sender.phase == PHASE_FORWARD ? places - 1 - sender.stage : sender.stage);
}

/* Gives times to the station's turns from *next on, as far as their sources have theirs. */
static bool advance(Timetable *table, const TurnList *list, int64_t *next) {
    int64_t from = *next;
    for (; *next < list->turns.count; ++*next) {
        Turn turn = list->turns.items[*next], source = cvy_timetable_source(table, turn);
        double arrival = source.stage < 0 ? 0 : *end_of(table, source);
        if (source.stage >= 0 && arrival == 0)
            break;
        double idle_from = *next ? *end_of(table, list->turns.items[*next - 1]) : 0;
        *end_of(table, turn) = fmax(idle_from, arrival) + (turn.phase == PHASE_FORWARD ? 1 : 2);
    }
    return *next > from;
}

convoy_status cvy_timetable_create(const PlanRequest *request, bool trains, Timetable *table,
                                   convoy_error *err) {
    int stations = request->stages, stages = cvy_stage_count(request);
    *table = (Timetable){calloc((size_t)stations, sizeof *table->stations),
                         calloc((size_t)stages * (size_t)request->chunks * PHASE_COUNT, sizeof *table->ends),
                         stations, stages, request->chunks};
    int64_t *next = calloc((size_t)stations, sizeof *next);
    bool is_made = table->stations && table->ends && next;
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
    for (bool progress = is_made; progress;) {
        progress = false;
        for (int i = 0; i < stations; i++)
            progress |= advance(table, &table->stations[i], &next[i]);
    }
    free(next);
    return is_made ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

void cvy_timetable_release(Timetable *table) {
    for (int i = 0; table->stations && i < table->station_count; i++)
        free(table->stations[i].turns.items);
    free(table->stations);
    free(table->ends);
    *table = (Timetable){0};
}
