/* A collective in three phases: the members of a rank combine their data in one buffer, the holder's; the
 * holders of all ranks meet through MPI; the members fetch what they need. Within a rank each member sums one
 * slice in member order, so the bits never depend on timing. */
#include "base/sizes.h"
#include "comm/switchboard.h"

/* On the host a piece is handed on while it is still in the cache. A device needs longer ones to be kept
 * busy. */
enum { HOST_PIECE_BYTES = 128 << 10, DEVICE_STAGING_BYTES = 8 << 20 };

typedef struct {
    int64_t offset, size; /* in bytes */
} ByteRange;

typedef struct {
    Courier *courier;
    const CommOp *op;
    LocalGroup *table;
    LocalMember *me, *holder;
    bool spans_ranks;
} Collective;

static convoy_status meet(const Collective *c, convoy_error *err) {
    Switchboard *board = c->courier->board;
    LocalGroup *table = c->table;
    pthread_mutex_lock(&board->lock);
    int64_t meeting = table->meetings;
    if (++table->arrived == table->seat_count) {
        table->arrived = 0, table->meetings++;
        for (int i = 0; i < table->seat_count; i++)
            pthread_cond_signal(&table->seats[i].courier->wake);
    }
    while (table->meetings == meeting && !board->failure.status)
        pthread_cond_wait(&c->courier->wake, &board->lock);
    convoy_status status = cvy_switchboard_status(board, err);
    pthread_mutex_unlock(&board->lock);
    return status;
}

static ByteRange share_of(const CommOp *op, int parts, int index) {
    int64_t begin = cvy_share_begin(op->count, parts, index),
            end = cvy_share_begin(op->count, parts, index + 1);
    return (ByteRange){begin * cvy_dtype_bytes(op->dtype), (end - begin) * cvy_dtype_bytes(op->dtype)};
}

static convoy_status hand_on(const Collective *c, ByteRange span, convoy_error *err) {
    bool to_all = !c->spans_ranks && (c->op->kind == COMM_ALL_REDUCE || c->op->kind == COMM_ALL_GATHER);
    bool to_holder = c->spans_ranks || c->op->kind == COMM_REDUCE;
    for (const LocalMember *seat = c->table->seats; seat < c->table->seats + c->table->seat_count; seat++)
        if (seat != c->me && (to_all || (to_holder && seat == c->holder)))
            CVY_TRY(cvy_courier_copy(c->courier, seat->courier->device, seat->data + span.offset,
                                     c->me->data + span.offset, span.size, err));
    return CONVOY_OK;
}

static bool is_reachable(const Collective *c, const LocalMember *seat) {
    return seat == c->me || (c->courier->device->is_host && seat->courier->device->is_host);
}

static convoy_status sum_piece(const Collective *c, ByteRange piece, int64_t stride_bytes,
                               convoy_error *err) {
    Courier *courier = c->courier;
    Device *device = courier->device;
    for (int i = 0; i < c->table->seat_count; i++) {
        const LocalMember *seat = &c->table->seats[i];
        courier->sources[i] = seat->data + piece.offset;
        if (is_reachable(c, seat))
            continue;
        CVY_TRY(cvy_courier_reserve(courier, &courier->on_device, DEVICE_STAGING_BYTES, err));
        char *copy = courier->on_device.memory + i * stride_bytes;
        CVY_TRY(cvy_courier_copy(courier, seat->courier->device, copy, courier->sources[i], piece.size, err));
        courier->sources[i] = copy;
    }
    CVY_TRY(device->sum(device, LANE_COMM, c->me->data + piece.offset, courier->sources, c->table->seat_count,
                        piece.size / cvy_dtype_bytes(c->op->dtype), c->op->dtype, err));
    return device->synchronize(device, LANE_COMM, err);
}

static convoy_status sum_slice(const Collective *c, convoy_error *err) {
    int seats = c->table->seat_count;
    int64_t piece_bytes = HOST_PIECE_BYTES;
    for (int i = 0; i < seats; i++)
        if (!is_reachable(c, &c->table->seats[i]))
            piece_bytes = DEVICE_STAGING_BYTES / seats / 256 * 256;
    ByteRange slice = share_of(c->op, seats, (int)(c->me - c->table->seats));
    for (int64_t done = 0; seats > 1 && done < slice.size; done += piece_bytes) {
        ByteRange piece = {slice.offset + done, cvy_min(piece_bytes, slice.size - done)};
        CVY_TRY(sum_piece(c, piece, piece_bytes, err));
        CVY_TRY(hand_on(c, piece, err));
    }
    return CONVOY_OK;
}

/* Scattering and gathering are a sum or a broadcast for each rank's run of parts, side by side, which also
 * serves ranks with unequal numbers of members. */
static int list_messages(const Collective *c, char *data) {
    static const CallKind kinds[] = {[COMM_ALL_REDUCE] = CALL_ALL_REDUCE,
                                     [COMM_REDUCE] = CALL_REDUCE,
                                     [COMM_BROADCAST] = CALL_BROADCAST,
                                     [COMM_REDUCE_SCATTER] = CALL_REDUCE,
                                     [COMM_ALL_GATHER] = CALL_BROADCAST};
    const CommOp *op = c->op;
    const LocalGroup *table = c->table;
    WireType type = op->dtype == DTYPE_BF16 ? WIRE_BF16 : op->dtype == DTYPE_F16 ? WIRE_F16 : WIRE_F32;
    if (op->kind != COMM_REDUCE_SCATTER && op->kind != COMM_ALL_GATHER) {
        int root = op->kind == COMM_ALL_REDUCE ? 0 : table->rank_of_member[op->root];
        table->messages[0] = (Parcel){kinds[op->kind], data, op->count, type, root};
        return 1;
    }
    int count = 0;
    for (int member = 0; member < table->group->size; member++) {
        ByteRange part = share_of(op, table->group->size, member);
        int rank = table->rank_of_member[member];
        if (count == 0 || table->messages[count - 1].peer != rank)
            table->messages[count++] = (Parcel){kinds[op->kind], data + part.offset, 0, type, rank};
        table->messages[count - 1].count += part.size / cvy_dtype_bytes(op->dtype);
    }
    return count;
}

static convoy_status cross_ranks(const Collective *c, convoy_error *err) {
    Courier *courier = c->courier;
    LocalGroup *table = c->table;
    if (courier->device->is_host)
        return cvy_channel_collect(&table->ranks, table->messages, list_messages(c, c->me->data), err);
    int64_t size_bytes = share_of(c->op, 1, 0).size;
    CVY_TRY(cvy_courier_reserve(courier, &courier->on_host, size_bytes, err));
    char *staged = courier->on_host.memory;
    CVY_TRY(cvy_courier_copy(courier, courier->device, staged, c->me->data, size_bytes, err));
    CVY_TRY(cvy_channel_collect(&table->ranks, table->messages, list_messages(c, staged), err));
    return cvy_courier_copy(courier, courier->device, c->me->data, staged, size_bytes, err);
}

static convoy_status fetch_result(const Collective *c, convoy_error *err) {
    CommKind kind = c->op->kind;
    if (c->me == c->holder || kind == COMM_REDUCE || (!c->spans_ranks && kind != COMM_BROADCAST))
        return CONVOY_OK;
    ByteRange span = kind == COMM_REDUCE_SCATTER ? share_of(c->op, c->table->group->size, c->me->member)
                                                 : share_of(c->op, 1, 0);
    return cvy_courier_copy(c->courier, c->holder->courier->device, c->me->data + span.offset,
                            c->holder->data + span.offset, span.size, err);
}

convoy_status cvy_courier_run_collective(Courier *courier, const CommOp *op, convoy_error *err) {
    LocalGroup *table = &courier->board->tables[op->group];
    Collective c = {courier, op, table, .holder = table->seats, .spans_ranks = table->ranks.mpi != NULL};
    for (LocalMember *seat = table->seats; seat < table->seats + table->seat_count; seat++) {
        if (seat->courier == courier)
            c.me = seat;
        if ((op->kind == COMM_REDUCE || op->kind == COMM_BROADCAST) && seat->member == op->root)
            c.holder = seat;
    }
    if (!c.me)
        return CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "worker %d is not in group %d", courier->worker,
                        op->group);

    c.me->data = op->data;
    CVY_TRY(meet(&c, err));
    if (op->kind == COMM_ALL_GATHER)
        CVY_TRY(hand_on(&c, share_of(op, table->group->size, c.me->member), err));
    else if (op->kind != COMM_BROADCAST)
        CVY_TRY(sum_slice(&c, err));
    if (c.spans_ranks) {
        CVY_TRY(meet(&c, err));
        if (c.me == c.holder)
            CVY_TRY(cross_ranks(&c, err));
        CVY_TRY(meet(&c, err));
    }
    CVY_TRY(fetch_result(&c, err));
    return meet(&c, err);
}
