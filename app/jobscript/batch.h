/* Batch scripts for Grid Engine, PBS Pro and Slurm. */
#pragma once

#include <stdio.h>

#include "base/array.h"
#include "base/error.h"
#include "verdict/hosts.h"

typedef CVY_ARRAY(const char *) Words;
typedef struct BatchJob BatchJob;

/* The three texts are shell code. */
typedef struct {
    const char *name, *prefix; /* of a directive */
    void (*print_directives)(FILE *out, const BatchJob *job);
    const char *job_id, *local_folder, *list_hosts;
    bool has_srun;
} Scheduler;

struct BatchJob {
    const Scheduler *scheduler;
    int nodes, devices;
    int cores; /* for each device; 0 for the scheduler's default */
    bool uses_gpus;
    const char *abci_resource; /* Grid Engine's resource type on ABCI, or NULL */
    const char *account, *queue;
    HostList nodelist;
    int64_t seconds, memory_bytes; /* of a node; 0 for the scheduler's default */
    double burn_in_seconds;
    Words modules, binds, directives;
    Words verdict_flags; /* of the command: names and values in turn */
    const char *image, *local_folder;
    bool each_node, prefers_mpirun, is_exclusive;

    const char *program;     /* convoy's path, or NULL where the command is another program's */
    Words command;           /* without convoy's own name */
    bool runs_ranks, trains; /* one process for each device; saves when it is signalled */
    bool runs_node_suite, takes_device;
};

/* A node that is being accepted is examined whole, unless --cores says otherwise. */
static inline bool cvy_batch_counts_cores(const BatchJob *job) {
    return job->cores || (job->uses_gpus && !job->each_node);
}

/* NULL for an unknown name. */
const Scheduler *cvy_scheduler_find(const char *name);
/* Sets the devices and resources of one of ABCI's configurations, such as "a100x4". */
convoy_status cvy_batch_apply_preset(BatchJob *job, const char *name, convoy_error *err);
/* The last value that the command gives a flag, or NULL. */
const char *cvy_batch_flag_value(const BatchJob *job, const char *name);
/* The tar that a flag names, if it is to be copied to local disks. */
const char *cvy_batch_staged_tar(const BatchJob *job, const char *flag);
void cvy_batch_print(FILE *out, const BatchJob *job);
