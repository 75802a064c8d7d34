/* The general fabric's life, and the queue of each worker's courier. */
#include <stdlib.h>

#include "comm/switchboard.h"

_Static_assert(MAX_WORKERS_PER_RANK *MAX_WORKERS_PER_RANK <= MAX_TAG, "MPI promises no larger tags");

static convoy_status run_operation(Courier *courier, const CommOp *op, convoy_error *err) {
    CVY_TRY(courier->device->synchronize(courier->device, LANE_COMM, err));
    return cvy_comm_is_transfer(op) ? cvy_courier_run_transfer(courier, op, err)
                                    : cvy_courier_run_collective(courier, op, err);
}

static void *run_courier(void *argument) {
    Courier *courier = argument;
    Switchboard *board = courier->board;
    pthread_mutex_lock(&board->lock);
    while (!board->is_closing && !board->failure.status) {
        if (courier->done == courier->queue.count) {
            courier->done = courier->queue.count = 0;
            pthread_cond_broadcast(&courier->idle);
            pthread_cond_wait(&courier->wake, &board->lock);
            continue;
        }
        courier->current = courier->queue.items[courier->done];
        board->busy++;
        pthread_mutex_unlock(&board->lock);
        convoy_error err;
        if (run_operation(courier, &courier->current, &err) != CONVOY_OK)
            cvy_switchboard_fail(board, &err);
        pthread_mutex_lock(&board->lock);
        courier->done++;
        if (--board->busy == 0)
            pthread_cond_broadcast(&board->quiet);
    }
    pthread_mutex_unlock(&board->lock);
    return NULL;
}

/* With the lock held. A worker that learns of a failure may free its buffers, so no courier may be in them.
 */
static convoy_status settle(Switchboard *board, convoy_error *err) {
    while (board->failure.status && board->busy > 0)
        pthread_cond_wait(&board->quiet, &board->lock);
    return cvy_switchboard_status(board, err);
}

static Courier *courier_of(Switchboard *board, int worker) {
    return &board->couriers[board->local_index[worker]];
}

static convoy_status fabric_start(Fabric *fabric, int worker, const CommOp *op, convoy_error *err) {
    Switchboard *board = (Switchboard *)fabric;
    Courier *courier = courier_of(board, worker);
    if (!cvy_comm_is_transfer(op) && board->config.groups[op->group].size == 1)
        return CONVOY_OK;
    CVY_TRY(courier->device->order(courier->device, LANE_COMPUTE, LANE_COMM, err));
    pthread_mutex_lock(&board->lock);
    convoy_status status = settle(board, err);
    if (status == CONVOY_OK && !CVY_PUSH(courier->queue, *op))
        status = CVY_OUT_OF_MEMORY(err);
    pthread_cond_signal(&courier->wake);
    pthread_mutex_unlock(&board->lock);
    return status;
}

static convoy_status fabric_wait(Fabric *fabric, int worker, convoy_error *err) {
    Switchboard *board = (Switchboard *)fabric;
    Courier *courier = courier_of(board, worker);
    pthread_mutex_lock(&board->lock);
    while (courier->done < courier->queue.count && !board->failure.status)
        pthread_cond_wait(&courier->idle, &board->lock);
    convoy_status status = settle(board, err);
    pthread_mutex_unlock(&board->lock);
    return status;
}

/* Compute never waits for a peer on the device here, so it always comes to an end. */
static convoy_status fabric_drain(Fabric *fabric, int worker, convoy_error *err) {
    Switchboard *board = (Switchboard *)fabric;
    Device *device = courier_of(board, worker)->device;
    CVY_TRY(device->synchronize(device, LANE_COMPUTE, err));
    pthread_mutex_lock(&board->lock);
    convoy_status status = settle(board, err);
    pthread_mutex_unlock(&board->lock);
    return status;
}

static void fabric_abort(Fabric *fabric, const convoy_error *reason) {
    Switchboard *board = (Switchboard *)fabric;
    cvy_switchboard_fail(board, reason);
    pthread_mutex_lock(&board->lock);
    settle(board, NULL);
    pthread_mutex_unlock(&board->lock);
}

static void fabric_destroy(Fabric *fabric) {
    static const convoy_error unfinished = {CONVOY_ERROR_PEER, "a worker stopped in the middle of a step"};
    Switchboard *board = (Switchboard *)fabric;
    pthread_mutex_lock(&board->lock);
    bool is_busy = board->busy > 0;
    board->is_closing = true;
    cvy_switchboard_wake_all(board);
    pthread_mutex_unlock(&board->lock);
    if (is_busy)
        cvy_switchboard_fail(board, &unfinished);
    for (int i = 0; i < board->courier_count; i++)
        if (board->couriers[i].has_thread)
            pthread_join(board->couriers[i].thread, NULL);
    for (Courier *courier = board->couriers; courier < board->couriers + board->courier_count; courier++) {
        cvy_courier_release(courier, &courier->on_device);
        cvy_courier_release(courier, &courier->on_host);
        free(courier->sources);
        free(courier->queue.items);
    }
    for (int i = 0; board->tables && i < board->config.group_count; i++) {
        cvy_channel_close(&board->tables[i].ranks);
        free(board->tables[i].seats);
        free(board->tables[i].rank_of_member);
        free(board->tables[i].messages);
    }
    cvy_channel_close(&board->peers);
    free(board->tables);
    free(board->couriers);
    free(board->local_index);
    free(board);
}

/* `scratch` has a zeroed number for each rank. */
static convoy_status hire_couriers(Switchboard *board, int *scratch, convoy_error *err) {
    const FabricConfig *config = &board->config;
    for (int worker = 0; worker < config->worker_count; worker++) {
        board->local_index[worker] = scratch[config->rank_of_worker[worker]]++;
        if (board->local_index[worker] == MAX_WORKERS_PER_RANK && cvy_world_info(config->world)->size > 1)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "a rank holds at most %d replicas and stages; use more ranks",
                            MAX_WORKERS_PER_RANK);
    }
    size_t count = (size_t)scratch[board->rank];
    if (!(board->couriers = calloc(count + 1, sizeof *board->couriers)))
        return CVY_OUT_OF_MEMORY(err);
    for (int worker = 0; worker < config->worker_count; worker++) {
        if (config->rank_of_worker[worker] != board->rank)
            continue;
        Courier *courier = &board->couriers[board->courier_count++];
        *courier = (Courier){.board = board,
                             .worker = worker,
                             .device = config->devices[worker],
                             .on_host = {MEMORY_PINNED_HOST},
                             .sources = calloc(count + 1, sizeof *courier->sources),
                             .wake = PTHREAD_COND_INITIALIZER,
                             .idle = PTHREAD_COND_INITIALIZER};
        if (!courier->sources)
            return CVY_OUT_OF_MEMORY(err);
        courier->has_thread =
            config->worker_count > 1 && pthread_create(&courier->thread, NULL, run_courier, courier) == 0;
        if (config->worker_count > 1 && !courier->has_thread)
            return CVY_FAIL(err, CONVOY_ERROR_MEMORY,
                            "cannot start a thread; use fewer replicas or raise ulimit -u");
    }
    return CONVOY_OK;
}

/* `ranks` has room for all ranks. */
static convoy_status lay_table(Switchboard *board, const Group *group, LocalGroup *table, int *ranks,
                               convoy_error *err) {
    const int *rank_of_worker = board->config.rank_of_worker;
    size_t size = (size_t)group->size;
    *table = (LocalGroup){.group = group,
                          .seats = calloc(size, sizeof *table->seats),
                          .rank_of_member = calloc(size, sizeof *table->rank_of_member),
                          .messages = calloc(size, sizeof *table->messages)};
    if (!table->seats || !table->rank_of_member || !table->messages)
        return CVY_OUT_OF_MEMORY(err);
    int rank_count = 0;
    for (int member = 0; member < group->size; member++) {
        int worker = group->workers[member], place = 0;
        while (place < rank_count && ranks[place] != rank_of_worker[worker])
            place++;
        if (place == rank_count)
            ranks[rank_count++] = rank_of_worker[worker];
        table->rank_of_member[member] = place;
        if (rank_of_worker[worker] == board->rank)
            table->seats[table->seat_count++] = (LocalMember){courier_of(board, worker), member};
    }
    if (table->seat_count == 0 || rank_count == 1)
        return CONVOY_OK;
    return cvy_world_open_channel(board->config.world, ranks, rank_count, &table->ranks, err);
}

static convoy_status connect_workers(Switchboard *board, int *scratch, convoy_error *err) {
    const FabricConfig *config = &board->config;
    int ranks = cvy_world_info(config->world)->size;
    CVY_TRY(hire_couriers(board, scratch, err));
    double roll = 1; /* unlike a barrier, a sum names a rank that never comes */
    CVY_TRY(cvy_world_sum(config->world, &roll, 1, err));
    for (int i = 0; i < config->group_count; i++)
        CVY_TRY(lay_table(board, &config->groups[i], &board->tables[i], scratch, err));
    for (int rank = 0; rank < ranks; rank++)
        scratch[rank] = rank;
    return ranks > 1 ? cvy_world_open_channel(config->world, scratch, ranks, &board->peers, err) : CONVOY_OK;
}

convoy_status cvy_fabric_create(const FabricConfig *config, Fabric **out, convoy_error *err) {
    const WorldInfo *world = cvy_world_info(config->world);
    Switchboard *board = malloc(sizeof *board);
    *out = NULL;
    if (!board)
        return CVY_OUT_OF_MEMORY(err);
    *board = (Switchboard){.fabric = {.name = world->size > 1 ? "threads+mpi" : "threads",
                                      .start = fabric_start,
                                      .wait = fabric_wait,
                                      .drain = fabric_drain,
                                      .abort = fabric_abort,
                                      .destroy = fabric_destroy},
                           .config = *config,
                           .rank = world->rank,
                           .local_index = calloc((size_t)config->worker_count, sizeof(int)),
                           .tables = calloc((size_t)config->group_count + 1, sizeof(LocalGroup)),
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .quiet = PTHREAD_COND_INITIALIZER};
    int *scratch = calloc((size_t)world->size, sizeof *scratch);
    convoy_status status = scratch && board->local_index && board->tables
                               ? connect_workers(board, scratch, err)
                               : CVY_OUT_OF_MEMORY(err);
    free(scratch);
    if (status == CONVOY_OK)
        *out = &board->fabric;
    else
        fabric_destroy(&board->fabric);
    return status;
}
