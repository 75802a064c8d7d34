/* The processes of a job: MPI ranks under a launcher, else this one alone. All ranks make the same collective
 * calls in the same order, from one thread at a time, on host memory. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct World World;

typedef struct {
    int rank, size;
    int local_rank, local_size; /* among the ranks of this host */
    int node, node_count;
    const char *library; /* "none", or the MPI library's name and version */
} WorldInfo;

/* Starts MPI only under a launcher. MPI starts once in a process, so trainers borrow one world. */
convoy_status cvy_world_create(double timeout_seconds, const convoy_logger *logger, World **out,
                               convoy_error *err);
/* This process alone, whatever launched it. */
convoy_status cvy_world_create_single(World **out, convoy_error *err);
void cvy_world_destroy(World *world);
const WorldInfo *cvy_world_info(const World *world);

convoy_status cvy_world_broadcast(World *world, void *data, int64_t size_bytes, int root, convoy_error *err);
/* `all` receives size_bytes from every rank, in rank order. */
convoy_status cvy_world_all_gather(World *world, const void *mine, int64_t size_bytes, void *all,
                                   convoy_error *err);
convoy_status cvy_world_sum(World *world, double *values, int64_t count, convoy_error *err);
