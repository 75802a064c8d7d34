/* The contract of an MPI module. Open MPI and MPICH differ in ABI, so mpi.h stays inside one file that is
 * built for each. All calls come from the thread that called `start`, and return 0 or an MPI error code. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CVY_MPI_MODULE_SYMBOL "convoy_mpi_module_1"

/* Open MPI's handles are pointers and MPICH's are integers. */
typedef union {
    void *pointer;
    int number;
} MpiHandle;

typedef struct {
    int rank, size;
    int host;                 /* the lowest rank that shares memory with this one */
    MpiHandle world, notices; /* two communicators of all ranks */
    MpiHandle sum_bf16, sum_f16;
    char library[96], transport[128];
} MpiSession;

typedef enum {
    CALL_SEND,
    CALL_RECEIVE,
    CALL_BROADCAST,
    CALL_REDUCE,
    CALL_ALL_REDUCE,
    CALL_ALL_GATHER,
    CALL_BARRIER
} CallKind;

typedef enum { WIRE_BYTE, WIRE_F64, WIRE_F32, WIRE_BF16, WIRE_F16 } WireType;

static inline int cvy_wire_bytes(WireType type) {
    return type == WIRE_BYTE ? 1 : type == WIRE_F64 ? 8 : type == WIRE_F32 ? 4 : 2;
}

enum { ANY_PEER = -1, MAX_TAG = 32767 };

/* One nonblocking call. */
typedef struct {
    CallKind kind;
    MpiHandle communicator;
    const void *in; /* of sends, sums and gathers */
    void *out;      /* of all but sends */
    int count;
    WireType type;
    int peer, tag; /* the peer is also the root */
    MpiHandle request;
    bool is_pending;
} MpiCall;

typedef struct {
    int (*start)(MpiSession *session);
    void (*finish)(MpiSession *session);
    /* Blocks until all of `ranks`, which are ranks of the parent, have called it. */
    int (*open_group)(MpiHandle parent, const int *ranks, int count, MpiHandle *out);
    int (*close_group)(MpiHandle communicator);
    int (*post)(const MpiSession *session, MpiCall *call);
    /* Advances all pending calls, and clears this one's is_pending when it is complete. */
    int (*test)(MpiCall *call);
    int (*cancel_receive)(MpiCall *call);
    void (*describe_error)(int code, char *text, size_t size_bytes);
} MpiModule;
