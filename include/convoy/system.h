/* What this machine and this build can do. */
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
/* The rate of copies between two GPUs, directly if they can. -1 stands for pinned host memory. */
CONVOY_API convoy_status convoy_system_measure_copy(int from_gpu, int to_gpu, int64_t size_bytes,
                                                    double *bytes_per_second, convoy_error *err);
/* The most memory that this process has held, by the operating system's count. */
CONVOY_API int64_t convoy_peak_rss_bytes(void);

#ifdef __cplusplus
}
#endif
#endif
