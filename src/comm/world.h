/* The processes of a job: MPI ranks under a launcher, else this one alone. All ranks make the same collective
 * calls in the same order, from one thread at a time, on host memory. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/resources.h"
#include "convoy/cluster.h"

struct Channel;

typedef struct convoy_cluster World;
typedef convoy_cluster_info WorldInfo;

/* Starts MPI only under a launcher. MPI starts once in a process, so trainers borrow one world. */
convoy_status cvy_world_create(double timeout_seconds, const convoy_logger *logger, World **out,
                               convoy_error *err);
/* This process alone, whatever launched it. */
convoy_status cvy_world_create_single(World **out, convoy_error *err);
/* Collective: a world of the first `ranks` ranks, and NULL on the others. Destroy it before its parent. */
convoy_status cvy_world_split(World *world, int ranks, World **out, convoy_error *err);
/* Collective, unless the world has failed. */
void cvy_world_destroy(World *world);
/* From any thread: tells the other ranks that this one has failed. Present and later calls on all ranks fail
 * with the reason. Call it for any error that the other ranks may not share. */
void cvy_world_abort(World *world, const convoy_error *reason);
/* From any thread: fails once any rank has failed or fallen silent. */
convoy_status cvy_world_check(World *world, convoy_error *err);
/* How long a rank may stay silent, or keep the others waiting. */
void cvy_world_set_timeout(World *world, double timeout_seconds);
const WorldInfo *cvy_world_info(const World *world);

/* Called by all of `ranks`, which are ranks of the world and include the caller, after a barrier. */
convoy_status cvy_world_open_channel(World *world, const int *ranks, int count, struct Channel *out,
                                     convoy_error *err);
convoy_status cvy_world_broadcast(World *world, void *data, int64_t size_bytes, int root, convoy_error *err);
/* `all` receives size_bytes from every rank, in rank order; it does not overlap `mine`. */
convoy_status cvy_world_all_gather(World *world, const void *mine, int64_t size_bytes, void *all,
                                   convoy_error *err);
convoy_status cvy_world_sum(World *world, double *values, int64_t count, convoy_error *err);
convoy_status cvy_world_sum_floats(World *world, float *values, int64_t count, convoy_error *err);
/* Called by two ranks alone: one's out_bytes are the other's in_bytes. */
convoy_status cvy_world_exchange(World *world, int peer, void *out, int64_t out_bytes, void *in,
                                 int64_t in_bytes, convoy_error *err);
/* Returns when all ranks have called it. Waiting takes next to no processor time, and may last any time. */
convoy_status cvy_world_barrier(World *world, convoy_error *err);

/* Collective: this rank's share of its host's processors. Warns where it is bound to one core. */
convoy_status cvy_world_cores(World *world, const convoy_logger *logger, Cores *out, convoy_error *err);
