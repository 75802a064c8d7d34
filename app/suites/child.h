#pragma once

#include <sched.h>

#include "convoy/options.h"
#include "io/json.h"

typedef struct {
    const char *const *words;      /* the command and flags of its own, ended by NULL */
    const convoy_options *options; /* those that are set follow; may be NULL */
    const cpu_set_t *cpus;         /* its affinity, or NULL for ours */
    double timeout_seconds;   /* after so long without progress it is killed, with CONVOY_ERROR_PEER; 0 for
                                 never */
    const convoy_logger *log; /* gets its warnings */
} ChildRun;

/* Runs convoy in a process of its own and outside any MPI job, and parses its record. Its error becomes ours.
 */
convoy_status cvy_child_run(const ChildRun *run, JsonValue **result, convoy_error *err);
/* `convoy bench`, for as long as it takes. */
convoy_status cvy_child_bench(const convoy_options *options, const cpu_set_t *cpus, const convoy_logger *log,
                              JsonValue **result, convoy_error *err);
