/* The threads of one cpu back end. The thread that creates a team is its member 0, and makes every call on it
 * from outside a task. Waits spin briefly, then yield, then sleep, so more threads than cores cost little. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct Team Team;

/* What a task learns of the thread that runs it. */
typedef struct {
    Team *team;
    int index, count;
} TeamMember;

typedef void TeamTask(void *context, const TeamMember *member);

/* `cores` has one entry per thread, or is NULL to leave threads unpinned. */
convoy_status cvy_team_create(int threads, const int *cores, Team **out, convoy_error *err);
/* Gives the calling thread its former affinity back. */
void cvy_team_destroy(Team *team);
int cvy_team_size(const Team *team);

/* Runs `task` on members 0 to count - 1, and returns when all are done. A count of 1 wakes nobody. */
void cvy_team_run(Team *team, int count, TeamTask *task, void *context);
/* Waits for all members of the running task. */
void cvy_team_barrier(const TeamMember *member);
/* Gives out the numbers below `total`, each once in a task, and then -1. A member begins with its own share,
 * whose data its core most likely holds from the last task, and then helps its neighbours. Who gets which
 * number varies, so results must not depend on it. */
int64_t cvy_team_claim(const TeamMember *member, int64_t total);

/* From now on tasks run on the calling thread's OpenMP team, pinned alike, so that a library which uses
 * OpenMP does not compete with a second set of threads. Does nothing in a build without OpenMP. */
convoy_status cvy_team_adopt_openmp(Team *team, convoy_error *err);
