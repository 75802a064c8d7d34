/* The producing end of a ZeroMQ stream: batches go out on a PUSH socket, one message each. */
#ifndef CONVOY_SENDER_H
#define CONVOY_SENDER_H

#include "convoy/data.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct convoy_sender convoy_sender;

typedef enum convoy_wire_format { CONVOY_WIRE_ZMQ_OPS, CONVOY_WIRE_MSGPACK } convoy_wire_format;

typedef struct convoy_sender_options {
    size_t struct_size;
    const char *endpoint;      /* such as "ipc://testpipe" or "tcp://127.0.0.1:5555" */
    bool bind;                 /* false: it connects */
    convoy_wire_format format; /* zmq_ops */
    bool bgr;                  /* false; true swaps red and blue on the way out */
    int prefetch;              /* 4: messages queued for each consumer */
    double timeout_seconds;    /* 0: a send waits for ever for a consumer */
    /* NULL. Asked ten times a second during a wait; a yes makes the call return CONVOY_STOPPED. */
    bool (*should_stop)(void *user);
    void *user;
} convoy_sender_options;

CONVOY_API void convoy_sender_options_init(convoy_sender_options *options);
CONVOY_API convoy_status convoy_sender_create(const convoy_sender_options *options, convoy_sender **out,
                                              convoy_error *err);
/* Queues a copy of the batch's images and labels, waiting while the queue is full. */
CONVOY_API convoy_status convoy_sender_send(convoy_sender *sender, const convoy_batch *batch,
                                            convoy_error *err);
/* Waits until all that was queued has left this process. */
CONVOY_API convoy_status convoy_sender_flush(convoy_sender *sender, convoy_error *err);
/* Drops what is still queued. */
CONVOY_API void convoy_sender_destroy(convoy_sender *sender);

#ifdef __cplusplus
}
#endif
#endif
