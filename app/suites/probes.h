/* Short measurements of the host, which say why a node is slow. */
#pragma once

#include <sched.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    double bytes_per_second; /* read and written by copying, with a thread on each processor */
    double cpu_share; /* of the processors' time that those threads got: less beside a busy neighbour */
} MemoryProbe;

convoy_status cvy_probe_memory(const cpu_set_t *cpus, MemoryProbe *probe, convoy_error *err);

typedef struct {
    double write_bytes_per_second, read_bytes_per_second;
} StorageProbe;

/* Writes and syncs a nameless file in the folder, then reads it past the page cache. */
convoy_status cvy_probe_storage(const char *folder, StorageProbe *probe, convoy_error *err);

/* How often the kernel has throttled the processors for heat, or this container for its quota. */
int64_t cvy_probe_throttle_events(void);
