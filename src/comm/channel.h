/* Messages of any size among some ranks, on host memory. They travel in pieces, since MPI counts in `int`. */
#pragma once

#include "base/array.h"
#include "comm/mpi_thread.h"

typedef struct Channel {
    MpiThread *mpi; /* NULL while the channel is closed */
    MpiHandle communicator;
    int rank, size;
    int64_t message_bytes;   /* the largest piece; the same on all ranks */
    CVY_ARRAY(char) addends; /* MPI sums faster out of place */
} Channel;

typedef struct {
    CallKind kind;
    void *data;
    int64_t count;
    WireType type;
    int peer, tag; /* the peer, or root, is a rank of the channel */
} Parcel;

void cvy_channel_close(Channel *channel);

/* Broadcasts and sums in place, side by side. All ranks pass the same list, from one thread at a time. */
convoy_status cvy_channel_collect(Channel *channel, const Parcel *messages, int count, convoy_error *err);
/* `all` receives size_bytes from every rank. */
convoy_status cvy_channel_all_gather(Channel *channel, const void *mine, int64_t size_bytes, void *all,
                                     convoy_error *err);

/* A send or a receive, from any thread. */
convoy_status cvy_channel_transfer(const Channel *channel, const Parcel *message, convoy_error *err);
/* Several at once, as two ranks need that send to each other. */
convoy_status cvy_channel_transfer_all(const Channel *channel, const Parcel *messages, int count,
                                       convoy_error *err);
