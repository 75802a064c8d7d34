/* Transfers between two workers. Within a rank the sender offers its buffer and the receiver copies from it;
 * between ranks MPI carries it. Nothing is buffered, as with NCCL. */
#include "base/sizes.h"
#include "comm/switchboard.h"

static bool is_local(const Switchboard *board, const Transfer *transfer) {
    return board->config.rank_of_worker[transfer->peer] == board->rank;
}

static Courier *peer_of(const Switchboard *board, const Transfer *transfer) {
    return &board->couriers[board->local_index[transfer->peer]];
}

/* With the lock held, which it lets go of while it copies. Sets *is_taken if the sender had made its offer.
 */
static convoy_status take_offer(Courier *courier, const Transfer *wanted, bool *is_taken, convoy_error *err) {
    Switchboard *board = courier->board;
    Courier *sender = peer_of(board, wanted);
    for (int i = 0; i < CVY_COUNT_OF(sender->offers); i++) {
        const Transfer *offer = sender->offers[i];
        if (!offer || offer->peer != courier->worker)
            continue;
        if (offer->size_bytes != wanted->size_bytes)
            return CVY_FAIL(err, CONVOY_ERROR_INTERNAL,
                            "worker %d sends %lld bytes, but worker %d expects %lld", sender->worker,
                            (long long)offer->size_bytes, courier->worker, (long long)wanted->size_bytes);
        pthread_mutex_unlock(&board->lock);
        convoy_status status =
            cvy_courier_copy(courier, sender->device, wanted->data, offer->data, offer->size_bytes, err);
        pthread_mutex_lock(&board->lock);
        sender->offers[i] = NULL;
        pthread_cond_signal(&sender->wake);
        *is_taken = true;
        return status;
    }
    return CONVOY_OK;
}

static convoy_status exchange_locally(Courier *courier, const CommOp *op, convoy_error *err) {
    Switchboard *board = courier->board;
    bool is_received[2] = {true, true};
    pthread_mutex_lock(&board->lock);
    for (int i = 0; i < op->transfer_count; i++) {
        const Transfer *transfer = &op->transfers[i];
        is_received[i] = transfer->is_send || !is_local(board, transfer);
        if (transfer->is_send && is_local(board, transfer)) {
            courier->offers[i] = transfer;
            pthread_cond_signal(&peer_of(board, transfer)->wake);
        }
    }
    convoy_status status = CONVOY_OK;
    while (status == CONVOY_OK && (status = cvy_switchboard_status(board, err)) == CONVOY_OK) {
        if (is_received[0] && is_received[1] && !courier->offers[0] && !courier->offers[1])
            break;
        bool has_moved = false;
        for (int i = 0; i < 2 && !has_moved && status == CONVOY_OK; i++)
            if (!is_received[i]) {
                status = take_offer(courier, &op->transfers[i], &has_moved, err);
                is_received[i] = has_moved;
            }
        if (!has_moved && status == CONVOY_OK)
            pthread_cond_wait(&courier->wake, &board->lock);
    }
    pthread_mutex_unlock(&board->lock);
    return status;
}

/* Lists the transfers to other ranks, staging those of a device in host memory. */
static convoy_status list_messages(Courier *courier, const CommOp *op, Parcel *messages,
                                   const Transfer **origins, int *count, convoy_error *err) {
    const Switchboard *board = courier->board;
    int64_t total_bytes = 0;
    for (const Transfer *transfer = op->transfers; transfer < op->transfers + op->transfer_count;
         transfer++) {
        if (is_local(board, transfer))
            continue;
        int me = board->local_index[courier->worker], peer = board->local_index[transfer->peer];
        origins[*count] = transfer;
        messages[(*count)++] = (Parcel){.kind = transfer->is_send ? CALL_SEND : CALL_RECEIVE,
                                        .data = transfer->data,
                                        .count = transfer->size_bytes,
                                        .peer = board->config.rank_of_worker[transfer->peer],
                                        .tag = transfer->is_send ? me * MAX_WORKERS_PER_RANK + peer
                                                                 : peer * MAX_WORKERS_PER_RANK + me};
        total_bytes += transfer->size_bytes;
    }
    if (courier->device->is_host)
        return CONVOY_OK;
    CVY_TRY(cvy_courier_reserve(courier, &courier->on_host, total_bytes, err));
    for (int i = 0; i < *count; i++) {
        messages[i].data = courier->on_host.memory + (i ? messages[0].count : 0);
        if (origins[i]->is_send)
            CVY_TRY(cvy_courier_copy(courier, courier->device, messages[i].data, origins[i]->data,
                                     messages[i].count, err));
    }
    return CONVOY_OK;
}

convoy_status cvy_courier_run_exchange(Courier *courier, const CommOp *op, convoy_error *err) {
    Switchboard *board = courier->board;
    Parcel messages[2];
    const Transfer *origins[2];
    int count = 0;
    CVY_TRY(list_messages(courier, op, messages, origins, &count, err));
    if (count == 0)
        return exchange_locally(courier, op, err);

    MpiWork work;
    CVY_TRY(cvy_channel_begin_transfers(&board->peers, messages, count, &work, err));
    convoy_status status = exchange_locally(courier, op, err);
    if (status != CONVOY_OK) {
        cvy_switchboard_fail(board, err);
        cvy_channel_finish_transfers(&board->peers, &work, NULL);
        return status;
    }
    CVY_TRY(cvy_channel_finish_transfers(&board->peers, &work, err));
    for (int i = 0; i < count; i++)
        if (!origins[i]->is_send && !courier->device->is_host)
            CVY_TRY(cvy_courier_copy(courier, courier->device, origins[i]->data, messages[i].data,
                                     messages[i].count, err));
    return CONVOY_OK;
}
