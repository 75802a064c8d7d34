/* The one thread that calls MPI. It keeps transfers moving while workers compute, sleeps between polls so as
 * not to take their cores, and leaves its callers free to give up when MPI hangs. Calls may come from any
 * thread. */
#pragma once

#include <stdint.h>

#include "comm/launcher.h"

typedef struct Progress Progress;

/* Work for the thread. It belongs to the thread from `begin` until `finish` returns. */
typedef struct Job {
    MpiCall *calls; /* posted in order, and completed together */
    int call_count;
    bool is_patient; /* no rank is to blame if it takes long */

    struct Job *next;
    int64_t posted_ns;
    bool is_posted, is_broken, is_done;
} Job;

/* Starts MPI. Names a rank that never starts, and refuses a launcher of another MPI. */
convoy_status cvy_progress_create(const Launcher *launcher, double timeout_seconds, Progress **out,
                                  convoy_error *err);
/* Ends MPI together with the other ranks. After a failure that may be impossible, and MPI is left as it is.
 */
void cvy_progress_destroy(Progress *progress);
const MpiSession *cvy_progress_session(const Progress *progress);
void cvy_progress_set_timeout(Progress *progress, double timeout_seconds);

void cvy_progress_begin(Progress *progress, Job *job);
/* After a failure too, MPI no longer touches the job's buffers. */
convoy_status cvy_progress_finish(Progress *progress, Job *job, convoy_error *err);

/* Blocks heartbeats until all of `ranks` call it, so pass a barrier first. One at a time. */
convoy_status cvy_progress_open_group(Progress *progress, MpiHandle parent, const int *ranks, int count,
                                      MpiHandle *out, convoy_error *err);
void cvy_progress_close_group(Progress *progress, MpiHandle communicator);

/* Returns when the other ranks have been told. */
void cvy_progress_abort(Progress *progress, const convoy_error *reason);
convoy_status cvy_progress_check(Progress *progress, convoy_error *err);
