/* Finds out which rank is holding a job up. Each rank sends heartbeats to the next one round a ring, which
 * exposes a dead or frozen process. A rank that has waited too long complains to all, which exposes one that
 * lives but takes no part. Used by the MPI thread alone. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "comm/mpi_module.h"

typedef struct Watch Watch;

/* Times are on the MPI thread's own clock, which stands still while the process is suspended. */
typedef struct {
    int64_t now_ns, timeout_ns;
    int64_t waited_ns;   /* by the oldest pending call that can time out */
    int64_t idle_ns;     /* since a call was last pending */
    int64_t collectives; /* begun among all ranks */
} WatchState;

/* NULL when memory runs out. */
Watch *cvy_watch_create(const MpiModule *mpi, const MpiSession *session);
void cvy_watch_destroy(Watch *watch);

/* Sends what is due and reads what has come. Fails when the job cannot go on. */
convoy_status cvy_watch_poll(Watch *watch, const WatchState *state, convoy_error *err);
/* Tells all ranks why the job ends, unless the reason came from one of them. */
void cvy_watch_announce_failure(Watch *watch, const convoy_error *reason);
/* Tells the next rank that this one will begin no further collective call. */
void cvy_watch_announce_leaving(Watch *watch, int64_t collectives);
/* Collective and blocking: takes in the notices still under way, as MPI demands before it ends. */
int cvy_watch_drain(Watch *watch);
