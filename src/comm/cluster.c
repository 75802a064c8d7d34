/* The public face of a world. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/device.h"
#include "base/sizes.h"
#include "comm/world.h"

enum { TIMED_ALL_REDUCES = 3 };

convoy_status convoy_cluster_create(double timeout_seconds, const convoy_logger *logger, convoy_cluster **out,
                                    convoy_error *err) {
    return cvy_world_create(timeout_seconds, logger, out, err);
}

convoy_status convoy_cluster_split(convoy_cluster *cluster, int ranks, convoy_cluster **out,
                                   convoy_error *err) {
    return cvy_world_split(cluster, ranks, out, err);
}

void convoy_cluster_destroy(convoy_cluster *cluster) {
    cvy_world_destroy(cluster);
}

void convoy_cluster_abort(convoy_cluster *cluster, const convoy_error *reason) {
    cvy_world_abort(cluster, reason);
}

const convoy_cluster_info *convoy_cluster_describe(const convoy_cluster *cluster) {
    return cvy_world_info(cluster);
}

convoy_status convoy_cluster_barrier(convoy_cluster *cluster, convoy_error *err) {
    return cvy_world_barrier(cluster, err);
}

convoy_status convoy_cluster_all_gather(convoy_cluster *cluster, const void *mine, int64_t size_bytes,
                                        void *all, convoy_error *err) {
    return cvy_world_all_gather(cluster, mine, size_bytes, all, err);
}

static convoy_status time_all_reduce(World *world, float *values, int64_t count, double *seconds_by_rank,
                                     convoy_error *err) {
    /* The first one opens the connections and brings the ranks into step. */
    CVY_TRY(cvy_world_sum_floats(world, values, count, err));
    int64_t start_ns = cvy_now_ns();
    for (int i = 0; i < TIMED_ALL_REDUCES; i++)
        CVY_TRY(cvy_world_sum_floats(world, values, count, err));
    double seconds = cvy_seconds_since(start_ns) / TIMED_ALL_REDUCES;
    return cvy_world_all_gather(world, &seconds, sizeof seconds, seconds_by_rank, err);
}

convoy_status convoy_cluster_measure_all_reduce(convoy_cluster *cluster, int64_t size_bytes,
                                                double *bytes_per_second, convoy_error *err) {
    int ranks = cvy_world_info(cluster)->size;
    *bytes_per_second = 0;
    if (ranks == 1)
        return CONVOY_OK;
    int64_t count = cvy_max(size_bytes / (int64_t)sizeof(float), 1);
    Device host = cvy_host_device(); /* memory like that of real gradients */
    void *values;
    CVY_TRY(host.allocate(&host, MEMORY_DEVICE, count * (int64_t)sizeof(float), &values, err));
    double *seconds = calloc((size_t)ranks, sizeof *seconds), slowest = 0;
    convoy_status status =
        seconds ? time_all_reduce(cluster, values, count, seconds, err) : CVY_OUT_OF_MEMORY(err);
    for (int rank = 0; status == CONVOY_OK && rank < ranks; rank++)
        slowest = seconds[rank] > slowest ? seconds[rank] : slowest;
    if (status == CONVOY_OK)
        *bytes_per_second = (double)count * sizeof(float) / slowest;
    host.release(&host, MEMORY_DEVICE, values, count * (int64_t)sizeof(float));
    free(seconds);
    return status;
}

/* The two send in turn: at once, over TCP, one's go-ahead may wait behind its own data, which halves the rate
 * of a sound link. The untimed exchange connects them and lets an RDMA card register the buffer. The byte
 * after each shows that the peer has all that was sent. */
static convoy_status time_exchange(World *world, int peer, char *buffer, int64_t size_bytes,
                                   double *bytes_per_second, convoy_error *err) {
    enum { BOTH, LOWER_RANK, HIGHER_RANK };
    int own_turn = cvy_world_info(world)->rank < peer ? LOWER_RANK : HIGHER_RANK;
    for (int turn = BOTH; turn <= HIGHER_RANK; turn++) {
        int64_t start_ns = cvy_now_ns(), out_bytes = turn == BOTH || turn == own_turn ? size_bytes : 1;
        CVY_TRY(cvy_world_exchange(world, peer, buffer, out_bytes, buffer + size_bytes,
                                   turn == own_turn ? 1 : size_bytes, err));
        CVY_TRY(cvy_world_exchange(world, peer, buffer, 1, buffer + size_bytes, 1, err));
        if (turn == own_turn)
            *bytes_per_second = (double)size_bytes / cvy_seconds_since(start_ns);
    }
    return CONVOY_OK;
}

convoy_status convoy_cluster_measure_exchange(convoy_cluster *cluster, int peer, int64_t size_bytes,
                                              double *bytes_per_second, convoy_error *err) {
    const WorldInfo *info = cvy_world_info(cluster);
    if (peer < 0 || peer >= info->size || peer == info->rank || size_bytes < 1 || size_bytes > INT64_MAX / 2)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "an exchange needs another of the %d ranks, and at least a byte", info->size);
    Device host = cvy_host_device();
    void *buffer;
    CVY_TRY(host.allocate(&host, MEMORY_DEVICE, 2 * size_bytes, &buffer, err));
    convoy_status status = time_exchange(cluster, peer, buffer, size_bytes, bytes_per_second, err);
    host.release(&host, MEMORY_DEVICE, buffer, 2 * size_bytes);
    return status;
}
