/* Batch sources without epochs: a ZeroMQ socket, and the made-up inputs of --fake-location. */
#pragma once

#include "data/source.h"

typedef struct {
    int64_t rows;         /* that `next` gives: the batches of all this process's replicas */
    int64_t replica_rows; /* one replica's batch; a message holds that many images, or `rows` */
    int image_size, classes;
    convoy_pixel_type pixel_type; /* what made-up inputs give; a socket keeps to its first message's type */
    double timeout_seconds;       /* of a silent producer; 0 waits for ever */
    int prefetch;                 /* batches queued ahead; 0 for the default */
    bool connect, bgr;            /* --zmq-connect, --bgr */
    int rank;                     /* replaces {rank} in an endpoint, and varies the seed */
    uint64_t seed;
    convoy_logger logger;
    /* May be NULL. Asked ten times a second during a wait; a yes makes `next` return CONVOY_STOPPED. */
    bool (*should_stop)(void *user);
    void *user;
} StreamOptions;

/* `endpoint` is what follows "zmq:". It waits for the first message, which tells the type of the pixels. */
convoy_status cvy_stream_open_zmq(const char *endpoint, const StreamOptions *options, BatchSource **out,
                                  convoy_pixel_type *pixel_type, convoy_error *err);

/* "cpu", "python-queue", "python-dataset" or "zmq-consume". The source starts and stops its own producer.
 * Open it before allocating much memory, because zmq-consume forks. */
convoy_status cvy_stream_open_fake(const char *location, const StreamOptions *options, BatchSource **out,
                                   convoy_error *err);
