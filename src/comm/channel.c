#include "comm/channel.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

/* A piece and MPI's temporary copy of it should stay in the cache, yet each rank's share of a collective's
 * piece should be long enough to fill a network. The first piece is short: it tells the MPI thread that the
 * peers have arrived, and that polling fast is now worthwhile. */
enum {
    FIRST_PIECE_BYTES = 32 << 10,
    PIECE_BYTES = 2 << 20,
    BYTES_PER_RANK = 512 << 10,
    MOST_ROUND_BYTES = 64 << 20
};

static bool is_sum(const Parcel *message) {
    return message->kind == CALL_REDUCE || message->kind == CALL_ALL_REDUCE;
}

/* In elements; the message's count past its last piece. */
static int64_t piece_begin(const Parcel *message, int64_t piece_bytes, int64_t index) {
    int64_t element_bytes = cvy_wire_bytes(message->type);
    int64_t first = cvy_min(piece_bytes, FIRST_PIECE_BYTES) / element_bytes;
    return index == 0 ? 0 : cvy_min(first + (index - 1) * (piece_bytes / element_bytes), message->count);
}

static int64_t count_pieces(const Parcel *message, int64_t piece_bytes) {
    int64_t rest = message->count - piece_begin(message, piece_bytes, 1);
    return (message->count > 0) + cvy_ceil_div(rest, piece_bytes / cvy_wire_bytes(message->type));
}

static MpiCall cut_piece(const Channel *channel, const Parcel *message, int64_t piece_bytes, int64_t index) {
    int64_t begin = piece_begin(message, piece_bytes, index);
    char *data = (char *)message->data + begin * cvy_wire_bytes(message->type);
    return (MpiCall){.kind = message->kind,
                     .communicator = channel->communicator,
                     .in = data,
                     .out = data,
                     .count = (int)(piece_begin(message, piece_bytes, index + 1) - begin),
                     .type = message->type,
                     .peer = message->peer,
                     .tag = message->tag};
}

static convoy_status run_calls(const Channel *channel, MpiCall *calls, int count, convoy_error *err) {
    MpiWork work = {.calls = calls, .call_count = count};
    cvy_mpi_begin(channel->mpi, &work);
    return cvy_mpi_finish(channel->mpi, &work, err);
}

/* The index-th piece of every message. */
static convoy_status collect_round(Channel *channel, const Parcel *messages, int count, int64_t piece_bytes,
                                   int64_t index, MpiCall *calls, convoy_error *err) {
    int call_count = 0;
    int64_t used_bytes = 0;
    for (const Parcel *message = messages; message < messages + count; message++) {
        if (index >= count_pieces(message, piece_bytes))
            continue;
        MpiCall call = cut_piece(channel, message, piece_bytes, index);
        if (call.kind == CALL_REDUCE && call.peer != channel->rank) {
            call.out = NULL;
        } else if (is_sum(message)) {
            int64_t size_bytes = call.count * cvy_wire_bytes(call.type);
            call.in = memcpy(channel->addends.items + used_bytes, call.out, (size_t)size_bytes);
            used_bytes += size_bytes;
        }
        calls[call_count++] = call;
    }
    return run_calls(channel, calls, call_count, err);
}

convoy_status cvy_channel_collect(Channel *channel, const Parcel *messages, int count, convoy_error *err) {
    int64_t round_bytes =
        cvy_min(cvy_max(PIECE_BYTES, (int64_t)BYTES_PER_RANK * channel->size), MOST_ROUND_BYTES);
    int64_t piece_bytes = cvy_min(channel->message_bytes, cvy_round_up(round_bytes / count, 64));
    int64_t rounds = 0, addend_bytes = 0;
    for (const Parcel *message = messages; message < messages + count; message++) {
        rounds = cvy_max(rounds, count_pieces(message, piece_bytes));
        addend_bytes +=
            is_sum(message) ? cvy_min(piece_bytes, message->count * cvy_wire_bytes(message->type)) : 0;
    }
    MpiCall *calls = malloc((size_t)count * sizeof *calls);
    convoy_status status =
        calls && CVY_RESERVE(channel->addends, addend_bytes + 1) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    for (int64_t index = 0; status == CONVOY_OK && index < rounds; index++)
        status = collect_round(channel, messages, count, piece_bytes, index, calls, err);
    free(calls);
    return status;
}

convoy_status cvy_channel_all_gather(Channel *channel, const void *mine, int64_t size_bytes, void *all,
                                     convoy_error *err) {
    char *place = (char *)all + channel->rank * size_bytes;
    if (size_bytes * channel->size <= channel->message_bytes) {
        MpiCall call = {.kind = CALL_ALL_GATHER,
                        .communicator = channel->communicator,
                        .in = mine,
                        .out = all,
                        .count = (int)size_bytes};
        return run_calls(channel, &call, 1, err);
    }
    memmove(place, mine, (size_t)size_bytes);
    for (int rank = 0; rank < channel->size; rank++) {
        Parcel part = {CALL_BROADCAST, (char *)all + rank * size_bytes, size_bytes, .peer = rank};
        CVY_TRY(cvy_channel_collect(channel, &part, 1, err));
    }
    return CONVOY_OK;
}

convoy_status cvy_channel_transfer_all(const Channel *channel, const Parcel *messages, int count,
                                       convoy_error *err) {
    int64_t piece_bytes = cvy_min(channel->message_bytes, PIECE_BYTES), pieces = 0;
    for (int i = 0; i < count; i++)
        pieces += count_pieces(&messages[i], piece_bytes);
    MpiCall *calls = malloc((size_t)(pieces + 1) * sizeof *calls), *next = calls;
    if (!calls)
        return CVY_OUT_OF_MEMORY(err);
    for (int i = 0; i < count; i++)
        for (int64_t piece = 0; piece < count_pieces(&messages[i], piece_bytes); piece++)
            *next++ = cut_piece(channel, &messages[i], piece_bytes, piece);
    convoy_status status = run_calls(channel, calls, (int)pieces, err);
    free(calls);
    return status;
}

convoy_status cvy_channel_transfer(const Channel *channel, const Parcel *message, convoy_error *err) {
    return cvy_channel_transfer_all(channel, message, 1, err);
}

void cvy_channel_close(Channel *channel) {
    if (channel->mpi)
        cvy_mpi_close_group(channel->mpi, channel->communicator);
    free(channel->addends.items);
    *channel = (Channel){0};
}
