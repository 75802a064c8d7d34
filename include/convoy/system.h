/* The machine, the build, and the processes of a job. */
#ifndef CONVOY_SYSTEM_H
#define CONVOY_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>

#include "convoy/options.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct convoy_fact {
    char key[32], value[160];
} convoy_fact;

typedef struct convoy_backend_status {
    const char *name; /* "reference", "cpu" or "cuda" */
    bool usable;
    bool is_broken; /* the hardware is there, but cannot be used */
    int device_count;
    char problem[1024]; /* why it is not usable, and the remedy */
} convoy_backend_status;

typedef struct convoy_feature {
    const char *name; /* "jpeg", "onednn", "mpi", "cuda", ... */
    bool built_in;
    const char *without; /* what is lost without it */
    const char *package; /* the Debian package that brings it */
} convoy_feature;

typedef struct convoy_system {
    char host[128], os[160], processor[128];
    char isa[96];     /* the cpu back end's kernels */
    int cores;        /* that this process may use: the lower of its affinity mask and its CPU quota */
    int online_cores; /* of the machine */
    int64_t total_memory_bytes, available_memory_bytes; /* the second within any cgroup limit */
    int backend_count, feature_count, fact_count;
    convoy_backend_status backends[4];
    convoy_feature features[16];
    convoy_fact facts[64]; /* the compiler, library versions, GPU, driver, clocks, power */
} convoy_system;

/* `options` may be NULL. With them --isa and --gpu apply, and GPUs are left alone unless --device may take
 * one. */
CONVOY_API void convoy_system_describe(const convoy_options *options, convoy_system *system);
/* The most memory that this process has held, by the operating system's count. */
CONVOY_API int64_t convoy_peak_rss_bytes(void);

/* The ranks of an MPI job, or this process alone. Calls marked collective are made by all ranks together. */
typedef struct convoy_world convoy_world;

typedef struct convoy_world_info {
    int rank, size;
    int local_rank, local_size; /* among the ranks of this host */
    int node, node_count;
    const char *library; /* "none", or the MPI library's name and version */
} convoy_world_info;

/* Collective. Starts MPI if a launcher started this process; that can happen once, so trainers share one
 * world. `options` gives --timeout. It and `logger` may be NULL. */
CONVOY_API convoy_status convoy_world_create(const convoy_options *options, const convoy_logger *logger,
                                             convoy_world **out, convoy_error *err);
CONVOY_API void convoy_world_destroy(convoy_world *world);
CONVOY_API convoy_world_info convoy_world_describe(const convoy_world *world);
/* Collective: `all` receives size_bytes from every rank, in rank order. It also serves as a barrier. */
CONVOY_API convoy_status convoy_world_all_gather(convoy_world *world, const void *mine, int64_t size_bytes,
                                                 void *all, convoy_error *err);

#ifdef __cplusplus
}
#endif
#endif
