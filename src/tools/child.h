#pragma once

#include "io/json.h"

/* Runs this program again, outside any MPI job, and parses the object that it prints. `arguments` follow the
 * program's name, hold --json and end with NULL. If it fails, its error becomes ours. */
convoy_status cvy_child_run(const char *const *arguments, JsonValue **result, convoy_error *err);
