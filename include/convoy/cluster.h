/* The processes of a job: the ranks of an MPI launcher, or this process alone. Calls marked collective are
 * made by all ranks, in the same order, and from one thread at a time. */
#ifndef CONVOY_CLUSTER_H
#define CONVOY_CLUSTER_H

#include <stdint.h>

#include "convoy/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct convoy_cluster convoy_cluster;

typedef struct convoy_cluster_info {
    int rank, size;
    int local_rank, local_size; /* among the ranks of this host */
    int node, node_count;
    const char *library;   /* "none", or the MPI library's name and version */
    const char *transport; /* what carries data between ranks, as far as the library tells */
} convoy_cluster_info;

/* Collective. Starts MPI only under a launcher, which is possible once in a process. A rank that stays
 * silent for the timeout fails the others' calls with CONVOY_ERROR_PEER. The logger is copied. */
CONVOY_API convoy_status convoy_cluster_create(double timeout_seconds, const convoy_logger *logger,
                                               convoy_cluster **out, convoy_error *err);
/* Collective: a cluster of the first `ranks` ranks, and NULL on the others. Destroy it before its parent. */
CONVOY_API convoy_status convoy_cluster_split(convoy_cluster *cluster, int ranks, convoy_cluster **out,
                                              convoy_error *err);
/* Collective, unless the cluster has failed. Then exit non-zero, and the launcher ends what is left. */
CONVOY_API void convoy_cluster_destroy(convoy_cluster *cluster);
/* Makes the other ranks' calls fail with this reason. Call it for an error that they may not share. */
CONVOY_API void convoy_cluster_abort(convoy_cluster *cluster, const convoy_error *reason);
CONVOY_API const convoy_cluster_info *convoy_cluster_describe(const convoy_cluster *cluster);

/* Collective. Waiting takes next to no processor time. */
CONVOY_API convoy_status convoy_cluster_barrier(convoy_cluster *cluster, convoy_error *err);
/* Collective: `all` receives size_bytes from every rank, in rank order. */
CONVOY_API convoy_status convoy_cluster_all_gather(convoy_cluster *cluster, const void *mine,
                                                   int64_t size_bytes, void *all, convoy_error *err);
/* Collective: size_bytes over the time of an all-reduce of that many bytes of fp32 values in host memory, on
 * the slowest rank. It is 0 for a single rank. */
CONVOY_API convoy_status convoy_cluster_measure_all_reduce(convoy_cluster *cluster, int64_t size_bytes,
                                                           double *bytes_per_second, convoy_error *err);
/* Called by two ranks that name each other: each in turn sends the other size_bytes, and gets the rate
 * of its own sending. */
CONVOY_API convoy_status convoy_cluster_measure_exchange(convoy_cluster *cluster, int peer,
                                                         int64_t size_bytes, double *bytes_per_second,
                                                         convoy_error *err);

#ifdef __cplusplus
}
#endif
#endif
