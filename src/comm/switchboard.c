#include "comm/switchboard.h"

convoy_status cvy_switchboard_status(const Switchboard *board, convoy_error *err) {
    return board->failure.status ? CVY_FAIL(err, board->failure.status, "%s", board->failure.message)
                                 : CONVOY_OK;
}

void cvy_switchboard_wake_all(Switchboard *board) {
    for (int i = 0; i < board->courier_count; i++) {
        pthread_cond_signal(&board->couriers[i].wake);
        pthread_cond_broadcast(&board->couriers[i].idle);
    }
}

void cvy_switchboard_fail(Switchboard *board, const convoy_error *reason) {
    pthread_mutex_lock(&board->lock);
    if (!board->failure.status)
        board->failure = *reason;
    cvy_switchboard_wake_all(board);
    pthread_mutex_unlock(&board->lock);
    cvy_world_abort(board->config.world, reason);
}

convoy_status cvy_courier_copy(Courier *courier, Device *other, void *to, const void *from,
                               int64_t size_bytes, convoy_error *err) {
    Device *mover = courier->device->is_host ? other : courier->device;
    if (size_bytes == 0)
        return CONVOY_OK;
    CVY_TRY(mover->copy(mover, LANE_COMM, to, from, size_bytes, err));
    return mover->synchronize(mover, LANE_COMM, err);
}

void cvy_courier_release(Courier *courier, Staging *staging) {
    if (staging->memory)
        courier->device->release(courier->device, staging->kind, staging->memory, staging->size_bytes);
    staging->memory = NULL, staging->size_bytes = 0;
}

convoy_status cvy_courier_reserve(Courier *courier, Staging *staging, int64_t size_bytes, convoy_error *err) {
    if (size_bytes <= staging->size_bytes)
        return CONVOY_OK;
    cvy_courier_release(courier, staging);
    void *memory;
    CVY_TRY(courier->device->allocate(courier->device, staging->kind, size_bytes, &memory, err));
    staging->memory = memory, staging->size_bytes = size_bytes;
    return CONVOY_OK;
}
