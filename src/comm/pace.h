/* How soon the MPI thread polls again. MPI moves data only while it is polled, sometimes 100 KiB at a time,
 * and does not say whether it did; yet a spinning thread would take a core from the workers. So while a piece
 * should be under way the thread spins on an idle core and naps on a shared one, and once the piece is
 * overdue it sleeps ever longer. */
#pragma once

#include <stdint.h>

#include "comm/mpi_module.h"

/* Zero is ready. */
typedef struct {
    int64_t poll_start_ns; /* in the thread's processor time */
    int64_t moved_ns, due_ns, shared_until_ns;
} Pace;

void cvy_pace_begin_poll(Pace *pace);
/* A call began or ended. `next` is the one now awaited, or NULL. */
void cvy_pace_note_movement(Pace *pace, const MpiCall *next);
/* The time to sleep, or 0 to yield. */
int64_t cvy_pace_end_poll(Pace *pace, bool is_patient);
void cvy_pace_yield(Pace *pace);
