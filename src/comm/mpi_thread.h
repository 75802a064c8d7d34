/* The one thread that calls MPI. It keeps transfers moving while workers compute, sleeps between polls so as
 * not to take their cores, and leaves its callers free to give up when MPI hangs. Calls may come from any
 * thread. */
#pragma once

#include <stdint.h>

#include "comm/launcher.h"

typedef struct MpiThread MpiThread;

/* Work for the thread. It belongs to the thread from `begin` until `finish` returns. */
typedef struct MpiWork {
    MpiCall *calls; /* posted in order, and completed together */
    int call_count;
    bool is_patient; /* no rank is to blame if it takes long */

    /* The rest starts as zero. */
    struct MpiWork *next;
    int done_count;
    int64_t moved_ns;
    bool is_posted, is_broken, is_done;
} MpiWork;

/* Starts MPI. Names a rank that never starts, and refuses a launcher of another MPI. */
convoy_status cvy_mpi_create(const Launcher *launcher, double timeout_seconds, MpiThread **out,
                             convoy_error *err);
/* Ends MPI together with the other ranks. After a failure that may be impossible, and MPI is left as it is.
 */
void cvy_mpi_destroy(MpiThread *mpi);
const MpiSession *cvy_mpi_session(const MpiThread *mpi);
void cvy_mpi_set_timeout(MpiThread *mpi, double timeout_seconds);

void cvy_mpi_begin(MpiThread *mpi, MpiWork *work);
/* After a failure too, MPI no longer touches the work's buffers. */
convoy_status cvy_mpi_finish(MpiThread *mpi, MpiWork *work, convoy_error *err);

/* Blocks heartbeats until all of `ranks` call it, so pass a barrier first. One at a time. */
convoy_status cvy_mpi_open_group(MpiThread *mpi, MpiHandle parent, const int *ranks, int count,
                                 MpiHandle *out, convoy_error *err);
void cvy_mpi_close_group(MpiThread *mpi, MpiHandle communicator);

/* Returns when the other ranks have been told. */
void cvy_mpi_abort(MpiThread *mpi, const convoy_error *reason);
convoy_status cvy_mpi_check(MpiThread *mpi, convoy_error *err);
