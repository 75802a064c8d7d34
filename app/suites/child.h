#pragma once

#include <sched.h>

#include "convoy/options.h"
#include "io/json.h"

/* Runs `convoy bench` with the options that are set, in a process of its own and outside any MPI job, and
 * parses its record. `cpus` is its affinity, or NULL for ours. Its warnings go to `log`, and its error
 * becomes ours. */
convoy_status cvy_child_bench(const convoy_options *options, const cpu_set_t *cpus, const convoy_logger *log,
                              JsonValue **result, convoy_error *err);
