/* The inside of the general fabric. Each local worker has a courier: a thread that carries out its operations
 * in order while the worker computes. Couriers of one rank reach each other's buffers directly, and sleep
 * whenever they wait. */
#pragma once

#include <pthread.h>

#include "comm/channel.h"
#include "comm/fabric.h"

typedef struct Switchboard Switchboard;

typedef struct {
    MemoryKind kind;
    char *memory;
    int64_t size_bytes;
} Staging;

typedef struct {
    Switchboard *board;
    int worker;
    Device *device;
    pthread_t thread;
    bool has_thread;
    Staging on_device, on_host; /* for devices whose memory the host cannot reach */
    const void **sources;       /* one for each worker of this rank */
    CommOp current;

    /* Guarded by the board's lock. */
    pthread_cond_t wake; /* for the courier */
    pthread_cond_t idle; /* for its worker */
    CVY_ARRAY(CommOp) queue;
    int64_t done;        /* operations of the queue */
    const CommOp *offer; /* a send that a local receiver has yet to take */
} Courier;

/* One of a group's members that live in this rank. */
typedef struct {
    Courier *courier;
    int member;
    char *data; /* of the present operation */
} LocalMember;

/* A group, as this rank sees it. */
typedef struct {
    const Group *group;
    LocalMember *seats;
    int seat_count;
    Channel ranks;       /* open where the group spans ranks */
    int *rank_of_member; /* in that channel */
    Parcel *messages;    /* room for one a member */
    int arrived;         /* guarded by the board's lock, with `meetings` */
    int64_t meetings;
} LocalGroup;

struct Switchboard {
    Fabric fabric;
    FabricConfig config;
    int rank;
    int *local_index;  /* by worker: its place among the workers of its rank */
    Courier *couriers; /* by that place */
    int courier_count;
    LocalGroup *tables; /* by group */
    Channel peers;      /* all ranks, for transfers */

    pthread_mutex_t lock;
    pthread_cond_t quiet;
    int busy; /* couriers inside an operation */
    bool is_closing;
    convoy_error failure;
};

/* A transfer's tag names both workers. */
enum { MAX_WORKERS_PER_RANK = 181 };

/* These run on the courier's thread, without the lock, and return with its device's lane idle. */
convoy_status cvy_courier_run_collective(Courier *courier, const CommOp *op, convoy_error *err);
convoy_status cvy_courier_run_transfer(Courier *courier, const CommOp *op, convoy_error *err);

/* Copies between the courier's memory and that of `other`, which may be the courier's own device. */
convoy_status cvy_courier_copy(Courier *courier, Device *other, void *to, const void *from,
                               int64_t size_bytes, convoy_error *err);
/* Grows on first use, and then stays. */
convoy_status cvy_courier_reserve(Courier *courier, Staging *staging, int64_t size_bytes, convoy_error *err);
void cvy_courier_release(Courier *courier, Staging *staging);
/* With the lock held. */
void cvy_switchboard_wake_all(Switchboard *board);
convoy_status cvy_switchboard_status(const Switchboard *board, convoy_error *err);
/* Without it. Wakes all who wait, here and in the other ranks. */
void cvy_switchboard_fail(Switchboard *board, const convoy_error *reason);
