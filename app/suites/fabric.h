/* Times the network of a job: all-reduce by message size, then every pair of nodes. */
#pragma once

#include "base/error.h"
#include "convoy/cluster.h"
#include "frame/console.h"
#include "io/json.h"

typedef struct {
    convoy_cluster *cluster;
    Console *console;
    int64_t most_bytes; /* of an all-reduce */
    int64_t link_bytes, repeats;
} FabricSuite;

/* Collective. Adds "hosts", "all_reduce" and "links" to the record. After a failure they hold what was
 * measured, and *has_hosts says whether they are there at all. */
convoy_status cvy_fabric_suite_run(const FabricSuite *suite, JsonWriter *record, bool *has_hosts,
                                   convoy_error *err);
