#include "comm/world.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "comm/channel.h"

enum { LEAST_MESSAGE_BYTES = 64, MOST_MESSAGE_BYTES = 1 << 30, LISTED_RANKS = 16 };

typedef struct {
    int32_t host, process, message_bytes;
} RankFacts;

struct convoy_cluster {
    WorldInfo info;
    Channel all;      /* closed where there is no MPI */
    bool owns_mpi;    /* false in a part of another world */
    RankFacts *ranks; /* NULL where there is no MPI */
    char transport[176];
};

convoy_status cvy_world_create_single(World **out, convoy_error *err) {
    if (!(*out = malloc(sizeof **out)))
        return CVY_OUT_OF_MEMORY(err);
    **out = (World){
        .info = {.size = 1, .local_size = 1, .node_count = 1, .library = "none", .transport = "none"}};
    return CONVOY_OK;
}

static convoy_status read_message_limit(int32_t *limit_bytes, convoy_error *err) {
    const char *text = getenv("CONVOY_MPI_MESSAGE_BYTES");
    char *end = NULL;
    long value = text && *text ? strtol(text, &end, 10) : MOST_MESSAGE_BYTES;
    if ((end && *end) || value < LEAST_MESSAGE_BYTES || value > MOST_MESSAGE_BYTES)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "CONVOY_MPI_MESSAGE_BYTES is '%.40s'; give a number from %d to %d", text,
                        LEAST_MESSAGE_BYTES, MOST_MESSAGE_BYTES);
    *limit_bytes = (int32_t)value;
    return CONVOY_OK;
}

/* Collective: learns where the ranks of `all` run. */
static convoy_status survey_ranks(World *world, int32_t message_bytes, convoy_error *err) {
    const MpiSession *session = cvy_mpi_session(world->all.mpi);
    WorldInfo *info = &world->info;
    *info = (WorldInfo){.rank = world->all.rank,
                        .size = world->all.size,
                        .library = session->library,
                        .transport = world->transport};
    if (!(world->ranks = malloc((size_t)info->size * sizeof *world->ranks)))
        return CVY_OUT_OF_MEMORY(err);
    RankFacts mine = {session->host, getpid(), message_bytes};
    CVY_TRY(cvy_world_all_gather(world, &mine, sizeof mine, world->ranks, err));
    for (int rank = 0; rank < info->size; rank++) {
        RankFacts facts = world->ranks[rank];
        info->local_size += facts.host == mine.host;
        info->local_rank += facts.host == mine.host && rank < info->rank;
        info->node_count += facts.host == rank;
        info->node += facts.host == rank && rank < mine.host;
        world->all.message_bytes = cvy_min(world->all.message_bytes, facts.message_bytes);
    }
    snprintf(world->transport, sizeof world->transport, "%s, %s",
             session->transport[0] ? session->transport : "not reported",
             info->node_count > 1 ? "between hosts" : "within one host");
    return CONVOY_OK;
}

static convoy_status hand_over(World *world, convoy_status status, World **out, const convoy_error *err) {
    if (status != CONVOY_OK) {
        cvy_world_abort(world, err);
        cvy_world_destroy(world);
    }
    *out = status == CONVOY_OK ? world : NULL;
    return status;
}

static convoy_status join_ranks(World *world, const Launcher *launcher, double timeout_seconds,
                                convoy_error *err) {
    int32_t message_bytes;
    MpiThread *mpi;
    CVY_TRY(read_message_limit(&message_bytes, err));
    CVY_TRY(cvy_mpi_create(launcher, timeout_seconds, &mpi, err));
    const MpiSession *session = cvy_mpi_session(mpi);
    world->owns_mpi = true;
    world->all = (Channel){mpi, session->world, session->rank, session->size, MOST_MESSAGE_BYTES};
    return survey_ranks(world, message_bytes, err);
}

static void log_ranks(const World *world, const convoy_logger *logger) {
    const WorldInfo *info = &world->info;
    char processes[LISTED_RANKS * 12 + 1] = "";
    for (int rank = 0, used = 0; rank < cvy_min(info->size, LISTED_RANKS); rank++)
        used +=
            snprintf(processes + used, sizeof processes - (size_t)used, " %d", world->ranks[rank].process);
    cvy_log(logger, CONVOY_LOG_INFO, "%d ranks on %d host%s: %s (%s); process ids%s%s", info->size,
            info->node_count, info->node_count == 1 ? "" : "s", info->library, info->transport, processes,
            info->size > LISTED_RANKS ? " ..." : "");
}

convoy_status cvy_world_create(double timeout_seconds, const convoy_logger *logger, World **out,
                               convoy_error *err) {
    Launcher launcher;
    *out = NULL;
    CVY_TRY(cvy_launcher_detect(&launcher, err));
    CVY_TRY(cvy_world_create_single(out, err));
    if (launcher.size == 1)
        return CONVOY_OK;
    CVY_TRY(hand_over(*out, join_ranks(*out, &launcher, timeout_seconds, err), out, err));
    if ((*out)->info.rank == 0)
        log_ranks(*out, logger);
    return CONVOY_OK;
}

convoy_status cvy_world_open_channel(World *world, const int *ranks, int count, Channel *out,
                                     convoy_error *err) {
    Channel channel = {world->all.mpi, .size = count, .message_bytes = world->all.message_bytes};
    while (ranks[channel.rank] != world->info.rank)
        channel.rank++;
    CVY_TRY(
        cvy_mpi_open_group(channel.mpi, world->all.communicator, ranks, count, &channel.communicator, err));
    *out = channel;
    return CONVOY_OK;
}

static convoy_status join_first_ranks(World *part, World *whole, int count, convoy_error *err) {
    int *ranks = malloc((size_t)count * sizeof *ranks);
    if (!ranks)
        return CVY_OUT_OF_MEMORY(err);
    for (int rank = 0; rank < count; rank++)
        ranks[rank] = rank;
    convoy_status status = cvy_world_open_channel(whole, ranks, count, &part->all, err);
    free(ranks);
    return status == CONVOY_OK ? survey_ranks(part, (int32_t)whole->all.message_bytes, err) : status;
}

convoy_status cvy_world_split(World *world, int ranks, World **out, convoy_error *err) {
    *out = NULL;
    if (ranks < 1 || ranks > world->info.size)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "cannot take %d of %d ranks; start more, or ask for fewer",
                        ranks, world->info.size);
    CVY_TRY(cvy_world_barrier(world, err));
    if (world->info.rank >= ranks)
        return CONVOY_OK;
    CVY_TRY(cvy_world_create_single(out, err));
    return world->all.mpi ? hand_over(*out, join_first_ranks(*out, world, ranks, err), out, err) : CONVOY_OK;
}

void cvy_world_destroy(World *world) {
    if (!world)
        return;
    if (world->owns_mpi) {
        cvy_mpi_destroy(world->all.mpi);
        world->all.mpi = NULL;
    }
    cvy_channel_close(&world->all);
    free(world->ranks);
    free(world);
}

void cvy_world_abort(World *world, const convoy_error *reason) {
    static const convoy_error unexplained = {CONVOY_ERROR_PEER, "it gave no reason"};
    if (world && world->all.mpi)
        cvy_mpi_abort(world->all.mpi, reason && reason->status ? reason : &unexplained);
}

convoy_status cvy_world_check(World *world, convoy_error *err) {
    return world->all.mpi ? cvy_mpi_check(world->all.mpi, err) : CONVOY_OK;
}

void cvy_world_set_timeout(World *world, double timeout_seconds) {
    if (world->all.mpi)
        cvy_mpi_set_timeout(world->all.mpi, timeout_seconds);
}

const WorldInfo *cvy_world_info(const World *world) {
    return &world->info;
}

convoy_status cvy_world_broadcast(World *world, void *data, int64_t size_bytes, int root, convoy_error *err) {
    Parcel message = {CALL_BROADCAST, data, size_bytes, .peer = root};
    return world->info.size > 1 ? cvy_channel_collect(&world->all, &message, 1, err) : CONVOY_OK;
}

convoy_status cvy_world_all_gather(World *world, const void *mine, int64_t size_bytes, void *all,
                                   convoy_error *err) {
    if (world->info.size > 1)
        return cvy_channel_all_gather(&world->all, mine, size_bytes, all, err);
    if (size_bytes > 0)
        memmove(all, mine, (size_t)size_bytes);
    return CONVOY_OK;
}

convoy_status cvy_world_sum(World *world, double *values, int64_t count, convoy_error *err) {
    Parcel message = {CALL_ALL_REDUCE, values, count, WIRE_F64};
    return world->info.size > 1 ? cvy_channel_collect(&world->all, &message, 1, err) : CONVOY_OK;
}

convoy_status cvy_world_sum_floats(World *world, float *values, int64_t count, convoy_error *err) {
    Parcel message = {CALL_ALL_REDUCE, values, count, WIRE_F32};
    return world->info.size > 1 ? cvy_channel_collect(&world->all, &message, 1, err) : CONVOY_OK;
}

convoy_status cvy_world_exchange(World *world, int peer, void *out, int64_t out_bytes, void *in,
                                 int64_t in_bytes, convoy_error *err) {
    Parcel both[] = {{CALL_RECEIVE, in, in_bytes, .peer = peer}, {CALL_SEND, out, out_bytes, .peer = peer}};
    return cvy_channel_transfer_all(&world->all, both, 2, err);
}

convoy_status cvy_world_barrier(World *world, convoy_error *err) {
    if (world->info.size == 1)
        return CONVOY_OK;
    MpiCall call = {.kind = CALL_BARRIER, .communicator = world->all.communicator};
    MpiWork job = {.calls = &call, .call_count = 1, .is_patient = true};
    cvy_mpi_begin(world->all.mpi, &job);
    return cvy_mpi_finish(world->all.mpi, &job, err);
}

convoy_status cvy_world_cores(World *world, const convoy_logger *logger, Cores *out, convoy_error *err) {
    const WorldInfo *info = &world->info;
    CpuMask mine = cvy_cpu_mask(), *masks = malloc((size_t)info->size * sizeof *masks);
    convoy_status status =
        masks ? cvy_world_all_gather(world, &mine, sizeof mine, masks, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK) {
        for (int rank = 0, local = 0; world->ranks && rank < info->size; rank++)
            if (world->ranks[rank].host == world->ranks[info->rank].host)
                masks[local++] = masks[rank];
        cvy_cores_share("", masks, info->local_size, info->local_rank, out);
        long online = sysconf(_SC_NPROCESSORS_ONLN);
        if (out->allowed == 1 && online > 1 && info->rank == 0)
            cvy_log(
                logger, CONVOY_LOG_WARNING,
                "this process is bound to 1 of %ld cores, probably by mpirun or taskset; to use more, give "
                "mpirun --bind-to none (or srun --cpus-per-task)",
                online);
    }
    free(masks);
    return status;
}
