#pragma once

#include <sched.h>

#include "convoy/options.h"
#include "io/json.h"

/* Passes on what children write to stderr, each line once: the runs of a suite all have the same warnings. */
typedef struct {
    convoy_logger logger;
    uint64_t seen[64];
    int seen_count;
} ChildLog;

/* Runs `convoy bench` with the options that are set, in a process of its own and outside any MPI job, and
 * parses its record. `cpus` is its affinity, or NULL for ours. If it fails, its error becomes ours. */
convoy_status cvy_child_bench(const convoy_options *options, const cpu_set_t *cpus, ChildLog *log,
                              JsonValue **result, convoy_error *err);
