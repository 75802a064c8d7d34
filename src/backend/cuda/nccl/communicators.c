#include "backend/cuda/nccl/communicators.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"

enum { POLL_NS = 20000, WATCH_NS = 20000000, ABORT_SECONDS = 10 };

static void sleep_ns(long duration_ns) {
    nanosleep(&(struct timespec){0, duration_ns}, NULL);
}

static struct timespec deadline_in(int seconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    return deadline;
}

int cvy_nccl_slot(const FabricConfig *config, int group) {
    return config->groups[group].size == config->worker_count ? config->group_count : group;
}

int cvy_nccl_place(const Group *group, int worker) {
    for (int i = 0; i < group->size; i++)
        if (group->workers[i] == worker)
            return i;
    return -1;
}

convoy_status cvy_nccl_fail(Communicators *all, const convoy_error *reason, convoy_error *err) {
    pthread_mutex_lock(&all->lock);
    if (!all->has_failed) {
        all->failure = *reason;
        for (int worker = 0; worker < all->config.worker_count; worker++)
            if (all->members[worker].gpu)
                cvy_gpu_fail(all->members[worker].gpu, reason);
        all->world->abort(all->config.world, reason);
        all->has_failed = true;
    }
    pthread_mutex_unlock(&all->lock);
    if (err)
        *err = all->failure;
    return all->failure.status;
}

convoy_status cvy_nccl_check(Communicators *all, ncclResult_t result, convoy_error *err) {
    if (result == ncclSuccess || result == ncclInProgress)
        return CONVOY_OK;
    convoy_error reason;
    if (all->world->check(all->config.world, &reason) == CONVOY_OK)
        cvy_error_set(
            &reason,
            result == ncclRemoteError || result == ncclSystemError ? CONVOY_ERROR_PEER : CONVOY_ERROR_DEVICE,
            "NCCL failed: %s; check that all ranks are alive, and run with NCCL_DEBUG=WARN for the cause",
            ncclGetErrorString(result));
    return cvy_nccl_fail(all, &reason, err);
}

/* The first state other than success among the member's communicators. Its lock is held. */
static ncclResult_t locked_state_of(const Communicators *all, const Member *member) {
    ncclResult_t state = ncclSuccess;
    for (int slot = 0; slot <= all->config.group_count && state == ncclSuccess; slot++) {
        ncclResult_t asked =
            member->comms[slot] ? ncclCommGetAsyncError(member->comms[slot], &state) : ncclSuccess;
        if (asked != ncclSuccess)
            state = asked;
    }
    return state;
}

static ncclResult_t state_of(Communicators *all, int worker) {
    Member *member = &all->members[worker];
    pthread_mutex_lock(&member->lock);
    ncclResult_t state = locked_state_of(all, member);
    pthread_mutex_unlock(&member->lock);
    return state;
}

/* A `since_ns` of 0 means that the worker waits for nothing. */
static convoy_status check_health(Communicators *all, int worker, ncclResult_t state, int64_t since_ns,
                                  convoy_error *err) {
    convoy_error reason;
    if (all->has_failed)
        return cvy_nccl_fail(all, &all->failure, err);
    if (all->world->check(all->config.world, &reason) != CONVOY_OK)
        return cvy_nccl_fail(all, &reason, err);
    CVY_TRY(cvy_nccl_check(all, state, err));
    double timeout = all->config.timeout_seconds;
    if (since_ns == 0 || timeout <= 0 || cvy_seconds_since(since_ns) < timeout)
        return CONVOY_OK;
    cvy_error_set(&reason, CONVOY_ERROR_PEER,
                  "GPU %d of rank %d waited %g s for its NCCL peers; check the other ranks and the network "
                  "(NCCL_DEBUG=WARN), or raise `timeout`",
                  all->members[worker].gpu->index, all->config.rank_of_worker[worker], timeout);
    return cvy_nccl_fail(all, &reason, err);
}

convoy_status cvy_nccl_linger(Communicators *all, int worker, int64_t since_ns, convoy_error *err) {
    CVY_TRY(check_health(all, worker, state_of(all, worker), since_ns, err));
    sleep_ns(POLL_NS);
    return CONVOY_OK;
}

convoy_status cvy_nccl_settle(Communicators *all, int worker, convoy_error *err) {
    int64_t since_ns = cvy_now_ns();
    while (state_of(all, worker) != ncclSuccess)
        CVY_TRY(cvy_nccl_linger(all, worker, since_ns, err));
    return check_health(all, worker, ncclSuccess, 0, err);
}

/* Never waits for the lock: the worker may hold it while NCCL is stuck launching behind an earlier operation.
 */
static void watch_worker(Communicators *all, int worker) {
    Member *member = &all->members[worker];
    ncclResult_t state = ncclSuccess;
    if (member->gpu->is_capturing)
        return;
    if (pthread_mutex_trylock(&member->lock) == 0) {
        state = locked_state_of(all, member);
        if (member->started_ns && cvy_gpu_select(member->gpu, NULL) == CONVOY_OK &&
            cudaEventQuery(member->finished) == cudaSuccess)
            member->started_ns = 0;
        pthread_mutex_unlock(&member->lock);
    }
    (void)check_health(all, worker, state, member->started_ns, NULL);
}

/* A worker that keeps its lock for a second after a failure is stuck in NCCL, and only the abort can free it.
 */
static ncclComm_t take(Member *member, int slot) {
    struct timespec deadline = deadline_in(1);
    bool is_locked = pthread_mutex_timedlock(&member->lock, &deadline) == 0;
    ncclComm_t comm = member->comms[slot];
    member->comms[slot] = NULL;
    if (is_locked)
        pthread_mutex_unlock(&member->lock);
    return comm;
}

typedef struct {
    ncclComm_t comm;
    int gpu;
} Abortion;

static void *abort_one(void *argument) {
    Abortion *abortion = argument;
    if (cudaSetDevice(abortion->gpu) == cudaSuccess)
        (void)ncclCommAbort(abortion->comm);
    free(abortion);
    return NULL;
}

/* Side by side, because aborting one may wait for the GPU, and so for the kernels of another. One that has
 * not ended by the deadline is left to its thread. */
static void abort_all(Communicators *all) {
    CVY_ARRAY(pthread_t) threads = {0};
    for (Member *member = all->members; member < all->members + all->config.worker_count; member++) {
        for (int slot = 0; member->comms && slot <= all->config.group_count; slot++) {
            Abortion *abortion = member->comms[slot] ? malloc(sizeof *abortion) : NULL;
            if (!abortion)
                continue;
            *abortion = (Abortion){take(member, slot), member->gpu->index};
            if (CVY_RESERVE(threads, threads.count + 1) &&
                pthread_create(&threads.items[threads.count], NULL, abort_one, abortion) == 0)
                threads.count++;
            else
                abort_one(abortion);
        }
    }
    double timeout = all->config.timeout_seconds;
    struct timespec deadline =
        deadline_in(timeout > 0 && timeout < ABORT_SECONDS ? (int)timeout + 1 : ABORT_SECONDS);
    for (int64_t i = 0; i < threads.count; i++)
        if (pthread_timedjoin_np(threads.items[i], NULL, &deadline) != 0)
            pthread_detach(threads.items[i]);
    free(threads.items);
}

/* A worker can be blocked inside CUDA, on a full launch queue for one, where it cannot watch the clock. */
static void *watch(void *argument) {
    Communicators *all = argument;
    while (!all->is_closing && !all->has_failed) {
        sleep_ns(WATCH_NS);
        for (int worker = 0; worker < all->config.worker_count; worker++)
            if (all->members[worker].gpu)
                watch_worker(all, worker);
    }
    if (all->has_failed)
        abort_all(all);
    return NULL;
}

convoy_status cvy_nccl_gpus_are_distinct(const FabricConfig *config, const WorldCalls *world, bool *distinct,
                                         convoy_error *err) {
    /* Every rank fills in its own workers of a whole table; this rank's comes after all the gathered ones. */
    int workers = config->worker_count, ranks = world->info(config->world)->size;
    cudaUUID_t *tables = calloc((size_t)(ranks + 1) * workers, sizeof *tables);
    if (!tables)
        return CVY_OUT_OF_MEMORY(err);
    cudaUUID_t *mine = tables + (size_t)ranks * workers;
    convoy_status status = CONVOY_OK;
    for (int worker = 0; worker < workers && status == CONVOY_OK; worker++) {
        struct cudaDeviceProp card = {0};
        if (config->devices[worker])
            status = cvy_cuda_check(cudaGetDeviceProperties(&card, ((Gpu *)config->devices[worker])->index),
                                    "identifying a GPU", err);
        mine[worker] = card.uuid;
    }
    if (status == CONVOY_OK)
        status = world->all_gather(config->world, mine, workers * (int64_t)sizeof *mine, tables, err);
    *distinct = true;
    for (int worker = 0; worker < workers; worker++) {
        mine[worker] = tables[(size_t)config->rank_of_worker[worker] * workers + worker];
        for (int other = 0; other < worker; other++)
            if (memcmp(&mine[worker], &mine[other], sizeof *mine) == 0)
                *distinct = false;
    }
    free(tables);
    return status;
}

static convoy_status settle_all(Communicators *all, convoy_error *err) {
    for (int worker = 0; worker < all->config.worker_count; worker++)
        if (all->members[worker].gpu)
            CVY_TRY(cvy_nccl_settle(all, worker, err));
    return CONVOY_OK;
}

/* Collective. The group is NULL for the communicator of all workers. */
static convoy_status connect_group(Communicators *all, int slot, const Group *group, convoy_error *err) {
    const FabricConfig *config = &all->config;
    ncclUniqueId id = {0};
    if (all->world->info(config->world)->rank == 0)
        CVY_TRY(cvy_nccl_check(all, ncclGetUniqueId(&id), err));
    CVY_TRY(all->world->broadcast(config->world, &id, sizeof id, 0, err));

    convoy_status status = cvy_nccl_check(all, ncclGroupStart(), err);
    for (int worker = 0; worker < config->worker_count && status == CONVOY_OK; worker++) {
        Member *member = &all->members[worker];
        int place = group ? cvy_nccl_place(group, worker) : worker,
            size = group ? group->size : config->worker_count;
        if (!member->gpu || place < 0)
            continue;
        ncclConfig_t options = NCCL_CONFIG_INITIALIZER;
        options.blocking = 0;
        status = cvy_gpu_select(member->gpu, err);
        if (status == CONVOY_OK)
            status = cvy_nccl_check(
                all, ncclCommInitRankConfig(&member->comms[slot], size, id, place, &options), err);
    }
    ncclResult_t ended = ncclGroupEnd();
    CVY_TRY(status);
    CVY_TRY(cvy_nccl_check(all, ended, err));
    return settle_all(all, err);
}

static convoy_status enlist(Communicators *all, int worker, convoy_error *err) {
    Member *member = &all->members[worker];
    member->gpu = cvy_gpu_retain(all->config.devices[worker]);
    pthread_mutex_init(&member->lock, NULL);
    member->comms = calloc((size_t)all->config.group_count + 1, sizeof *member->comms);
    if (!member->comms)
        return CVY_OUT_OF_MEMORY(err);
    CVY_TRY(cvy_gpu_select(member->gpu, err));
    return cvy_cuda_check(cudaEventCreateWithFlags(&member->finished, cudaEventDisableTiming),
                          "creating an event", err);
}

convoy_status cvy_nccl_open(Communicators *all, convoy_error *err) {
    const FabricConfig *config = &all->config;
    pthread_mutex_init(&all->lock, NULL);
    all->members = calloc((size_t)config->worker_count, sizeof *all->members);
    if (!all->members)
        return CVY_OUT_OF_MEMORY(err);
    for (int worker = 0; worker < config->worker_count; worker++)
        if (config->devices[worker])
            CVY_TRY(enlist(all, worker, err));
    CVY_TRY(connect_group(all, config->group_count, NULL, err));
    for (int group = 0; group < config->group_count; group++)
        if (config->groups[group].size > 1 && cvy_nccl_slot(config, group) == group)
            CVY_TRY(connect_group(all, group, &config->groups[group], err));
    all->has_watchdog = pthread_create(&all->watchdog, NULL, watch, all) == 0;
    return all->has_watchdog ? CONVOY_OK
                             : CVY_FAIL(err, CONVOY_ERROR_MEMORY, "cannot start a thread; raise ulimit -u");
}

static void for_each_communicator(Communicators *all, ncclResult_t (*call)(ncclComm_t)) {
    for (Member *member = all->members; member < all->members + all->config.worker_count; member++)
        for (int slot = 0; member->comms && slot <= all->config.group_count; slot++)
            if (member->comms[slot] && cvy_gpu_select(member->gpu, NULL) == CONVOY_OK)
                (void)call(member->comms[slot]);
}

static convoy_status finalize_all(Communicators *all) {
    (void)ncclGroupStart();
    for_each_communicator(all, ncclCommFinalize);
    CVY_TRY(cvy_nccl_check(all, ncclGroupEnd(), NULL));
    return settle_all(all, NULL);
}

void cvy_nccl_close(Communicators *all) {
    if (all->members) {
        for (int worker = 0; worker < all->config.worker_count; worker++)
            if (all->members[worker].gpu)
                cvy_gpu_retire_recordings(all->members[worker].gpu);
        all->is_closing = true;
        if (all->has_watchdog)
            pthread_join(all->watchdog, NULL);
        if (all->has_watchdog && !all->has_failed && finalize_all(all) == CONVOY_OK)
            for_each_communicator(all, ncclCommDestroy);
        else
            abort_all(all);
    }
    for (int worker = 0; all->members && worker < all->config.worker_count; worker++) {
        Member *member = &all->members[worker];
        if (!member->gpu)
            continue;
        if (member->finished)
            (void)cudaEventDestroy(member->finished);
        free(member->comms);
        pthread_mutex_destroy(&member->lock);
        cvy_gpu_release(member->gpu);
    }
    free(all->members);
    pthread_mutex_destroy(&all->lock);
}
