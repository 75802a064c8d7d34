/* The processors and memory that this process may use. `root` is put before /proc and /sys: "" for this
 * machine, or a folder of sample files. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { CVY_MAX_CPUS = 2048 };

typedef struct {
    uint64_t words[CVY_MAX_CPUS / 64];
} CpuMask;

/* One rank's share of a host. */
typedef struct {
    int usable;  /* threads to run: the lower of `count` and the share of the quota, and at least 1 */
    int allowed; /* processors in the rank's affinity mask */
    int quota;   /* whole processors that the cgroup grants to all local ranks, at least 1; 0 for no limit */
    bool is_crowded; /* the quota or too many ranks keep it from having these processors to itself */
    int count;
    struct {
        int cpu, core;    /* SMT siblings have the same core */
    } cpus[CVY_MAX_CPUS]; /* by NUMA node, then physical core */
} Cores;

/* The calling thread's affinity. With OMP_PROC_BIND or OMP_PLACES, OpenMP confines the thread that loads it
 * to the first of its places; this gives such a thread all of them back. */
CpuMask cvy_cpu_mask(void);

/* Those of `allowed` that share a NUMA node with the PCI device; all of them where none is known to. */
CpuMask cvy_cpus_near(const char *root, const char *pci_address, const CpuMask *allowed);

/* `masks` holds those of all the ranks of this host; ranks with equal masks divide them. A job uses
 * cvy_world_cores (comm/world.h), which gathers the masks. */
void cvy_cores_share(const char *root, const CpuMask *masks, int local_size, int local_rank, Cores *out);

/* `usable` for this process alone. */
int cvy_usable_cores(void);

/* Gives each worker a run of neighbouring processors, physical cores before their siblings, as
 * cpus[worker * threads + thread]. False where threads are better left unpinned: there are too many of them,
 * or so few that another job may well be running beside this one. */
bool cvy_cores_assign(const Cores *cores, int workers, int threads, int *cpus);

typedef struct {
    int64_t total_bytes;
    int64_t available_bytes; /* free or reclaimable, within the limit; 0 where it cannot be read */
    int64_t limit_bytes;     /* the tightest cgroup limit below the total, or 0 */
} HostMemory;

HostMemory cvy_host_memory(const char *root);
