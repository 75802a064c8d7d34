/* Transfers between two workers. Within a rank the sender offers its buffer and the receiver copies from it;
 * between ranks MPI carries it. Nothing is buffered, as with NCCL. */
#include <assert.h>

#include "comm/switchboard.h"

static convoy_status offer(Courier *courier, Courier *receiver, const CommOp *op, convoy_error *err) {
    Switchboard *board = courier->board;
    pthread_mutex_lock(&board->lock);
    courier->offer = op;
    pthread_cond_signal(&receiver->wake);
    while (courier->offer && !board->failure.status)
        pthread_cond_wait(&courier->wake, &board->lock);
    convoy_status status = cvy_switchboard_status(board, err);
    pthread_mutex_unlock(&board->lock);
    return status;
}

static convoy_status take_offer(Courier *courier, Courier *sender, const CommOp *op, convoy_error *err) {
    Switchboard *board = courier->board;
    const CommOp *send;
    pthread_mutex_lock(&board->lock);
    while (!((send = sender->offer) && send->root == courier->worker) && !board->failure.status)
        pthread_cond_wait(&courier->wake, &board->lock);
    convoy_status status = cvy_switchboard_status(board, err);
    pthread_mutex_unlock(&board->lock);
    CVY_TRY(status);
    assert(send); /* the wait ends with an offer or a failure */
    if (send->count != op->count)
        return CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "worker %d sends %lld bytes, but worker %d expects %lld",
                        sender->worker, (long long)send->count, courier->worker, (long long)op->count);
    CVY_TRY(cvy_courier_copy(courier, sender->device, op->data, send->data, op->count, err));
    pthread_mutex_lock(&board->lock);
    sender->offer = NULL;
    pthread_cond_signal(&sender->wake);
    pthread_mutex_unlock(&board->lock);
    return CONVOY_OK;
}

convoy_status cvy_courier_run_transfer(Courier *courier, const CommOp *op, convoy_error *err) {
    Switchboard *board = courier->board;
    bool sends = op->kind == COMM_SEND;
    int me = board->local_index[courier->worker], peer = board->local_index[op->root];
    Parcel message = {sends ? CALL_SEND : CALL_RECEIVE, op->data, op->count,
                      .peer = board->config.rank_of_worker[op->root],
                      .tag = sends ? me * MAX_WORKERS_PER_RANK + peer : peer * MAX_WORKERS_PER_RANK + me};
    if (message.peer == board->rank)
        return (sends ? offer : take_offer)(courier, &board->couriers[peer], op, err);
    if (courier->device->is_host)
        return cvy_channel_transfer(&board->peers, &message, err);

    CVY_TRY(cvy_courier_reserve(courier, &courier->on_host, op->count, err));
    message.data = courier->on_host.memory;
    CVY_TRY(cvy_courier_copy(courier, courier->device, message.data, op->data, sends ? op->count : 0, err));
    CVY_TRY(cvy_channel_transfer(&board->peers, &message, err));
    return cvy_courier_copy(courier, courier->device, op->data, message.data, sends ? 0 : op->count, err);
}
