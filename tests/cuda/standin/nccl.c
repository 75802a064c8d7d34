/* NCCL within one process. Sends are not buffered, and as with real non-blocking communicators, a group's
 * work reaches its stream only some time after ncclGroupEnd: here, when the communicator is next asked for
 * its state. */
#include <nccl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/dtype.h"
#include "cuda/standin/machine.h"

/* nccl.h declares these without a prototype. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */

enum { MAX_RANKS = 16, MAX_GROUPED = 4 };

typedef enum { ALL_REDUCE, REDUCE, BROADCAST, REDUCE_SCATTER, ALL_GATHER, SEND, RECEIVE } Kind;

typedef struct {
    Kind kind;
    const char *from;
    char *to;
    size_t count;
    ncclDataType_t type;
    int other; /* the root or the peer */
    bool is_done;
} Operation;

typedef struct {
    ncclComm_t comm;
    cudaStream_t stream;
    int count;
    Operation operations[MAX_GROUPED];
} Batch;

typedef struct {
    int size, joined;
    ncclComm_t ranks[MAX_RANKS];
} Clique;

/* Never freed, because queued work refers to it. */
struct ncclComm {
    Clique *clique;
    int rank, gpu;
    Batch pending;  /* ended, but not yet on its stream */
    Batch *running; /* at the head of its stream */
    bool is_finalized, has_ended;
};

static _Thread_local int group_depth;
static _Thread_local Batch grouped;

static DType dtype_of(ncclDataType_t type) {
    return type == ncclBfloat16  ? DTYPE_BF16
           : type == ncclFloat16 ? DTYPE_F16
           : type == ncclFloat32 ? DTYPE_F32
                                 : DTYPE_U8;
}

static size_t bytes_of(const Operation *operation) {
    return operation->count * (size_t)cvy_dtype_bytes(dtype_of(operation->type));
}

/* What every rank's buffers hold between them, before it is handed out. */
static char *combine(Operation *const *all, int size) {
    const Operation *first = all[0];
    size_t bytes = bytes_of(first), parts = first->kind == REDUCE_SCATTER ? (size_t)size : 1;
    char *whole = standin_new(bytes * size);
    if (first->kind == BROADCAST)
        return memcpy(whole, all[first->other]->from, bytes);
    for (int rank = 0; first->kind == ALL_GATHER && rank < size; rank++)
        memcpy(whole + rank * bytes, all[rank]->from, bytes);
    for (int64_t i = 0; first->kind != ALL_GATHER && i < (int64_t)(first->count * parts); i++) {
        float sum = 0;
        for (int rank = 0; rank < size; rank++)
            sum += cvy_element_load(dtype_of(first->type), all[rank]->from, i);
        cvy_element_store(dtype_of(first->type), whole, i, sum);
    }
    return whole;
}

static void try_collective(const Clique *clique, const Operation *own) {
    Operation *all[MAX_RANKS] = {(Operation *)own};
    for (int rank = 0; rank < clique->size; rank++) {
        Batch *batch = clique->ranks[rank]->running;
        if (!batch || batch->operations[0].is_done || batch->operations[0].kind >= SEND)
            return;
        all[rank] = &batch->operations[0];
        REQUIRE(all[rank]->kind == own->kind && all[rank]->count == own->count &&
                    all[rank]->type == own->type && all[rank]->other == own->other,
                "ranks disagree on a collective");
    }
    char *whole = combine(all, clique->size);
    size_t bytes = bytes_of(own);
    for (int rank = 0; rank < clique->size; rank++) {
        if (own->kind != REDUCE || rank == own->other)
            memcpy(all[rank]->to, whole + (own->kind == REDUCE_SCATTER ? rank * bytes : 0),
                   own->kind == ALL_GATHER ? bytes * clique->size : bytes);
        all[rank]->is_done = true;
    }
    free(whole);
}

static void try_transfer(const struct ncclComm *comm, Operation *own) {
    Batch *batch = comm->clique->ranks[own->other]->running;
    for (int i = 0; batch && i < batch->count && !own->is_done; i++) {
        Operation *match = &batch->operations[i];
        if (match->is_done || match->kind != (own->kind == SEND ? RECEIVE : SEND) ||
            match->other != comm->rank)
            continue;
        REQUIRE(bytes_of(match) == bytes_of(own), "a send and its receive differ in size");
        memcpy(own->kind == SEND ? match->to : own->to, own->kind == SEND ? own->from : match->from,
               bytes_of(own));
        match->is_done = own->is_done = true;
    }
}

static bool run_batch(void *payload) {
    Batch *batch = payload;
    ncclComm_t comm = batch->comm;
    REQUIRE(!comm->running || comm->running == batch, "one communicator runs on two streams at once");
    comm->running = batch;
    bool is_done = true;
    for (int i = 0; i < batch->count && !comm->has_ended; i++) {
        Operation *operation = &batch->operations[i];
        if (!operation->is_done && operation->kind >= SEND)
            try_transfer(comm, operation);
        else if (!operation->is_done)
            try_collective(comm->clique, operation);
        is_done &= operation->is_done;
    }
    if (is_done)
        comm->running = NULL;
    return is_done;
}

static ncclResult_t add(ncclComm_t comm, cudaStream_t stream, Operation operation) {
    standin_enter();
    int size = comm->clique->size;
    REQUIRE(!comm->has_ended && !comm->is_finalized && comm->clique->joined == size && !comm->pending.count,
            "a communicator is used before it is ready or after its end");
    REQUIRE(group_depth > 0 && grouped.count < MAX_GROUPED &&
                (grouped.count == 0 ||
                 (operation.kind >= SEND && grouped.comm == comm && grouped.stream == stream)),
            "only groups of one collective or of a few transfers are stood in for");
    REQUIRE(standin_gpu_of(stream) == comm->gpu && operation.other >= 0 && operation.other < size,
            "a wrong stream, root or peer");
    if (operation.kind != RECEIVE)
        standin_require_on_gpu(comm->gpu, operation.from,
                               bytes_of(&operation) * (operation.kind == REDUCE_SCATTER ? size : 1));
    if (operation.kind != SEND)
        standin_require_on_gpu(comm->gpu, operation.to,
                               bytes_of(&operation) * (operation.kind == ALL_GATHER ? size : 1));
    grouped.comm = comm;
    grouped.stream = stream;
    grouped.operations[grouped.count++] = operation;
    convoy_standin.nccl_operations++;
    return standin_leave(), ncclSuccess;
}

static ncclResult_t add_sum(Kind kind, const void *from, void *to, size_t count, ncclDataType_t type,
                            ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream) {
    REQUIRE(reduction == ncclSum, "only sums are stood in for");
    return add(comm, stream, (Operation){kind, from, to, count, type, root});
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
    return add_sum(ALL_REDUCE, from, to, count, type, reduction, 0, comm, stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                        int root, ncclComm_t comm, cudaStream_t stream) {
    return add_sum(REDUCE, from, to, count, type, reduction, root, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
    return add_sum(REDUCE_SCATTER, from, to, count, type, reduction, 0, comm, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    return add(comm, stream, (Operation){BROADCAST, from, to, count, type, root});
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
    return add(comm, stream, (Operation){ALL_GATHER, from, to, count, type});
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return add(comm, stream, (Operation){SEND, from, NULL, count, type, peer});
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return add(comm, stream, (Operation){RECEIVE, NULL, to, count, type, peer});
}

ncclResult_t ncclGroupStart(void) {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    REQUIRE(group_depth > 0, "a group ends that did not start");
    if (--group_depth > 0 || grouped.count == 0)
        return ncclSuccess;
    if (convoy_standin.settings.nccl_blocks)
        cudaStreamSynchronize(grouped.stream);
    standin_enter();
    grouped.comm->pending = grouped;
    grouped.count = 0;
    return standin_leave(), ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    standin_enter();
    REQUIRE(!comm->has_ended, "a communicator is used after its end");
    *state = comm->clique->joined < comm->clique->size || comm->pending.count ? ncclInProgress : ncclSuccess;
    if (comm->pending.count)
        standin_submit(comm->pending.stream, WORK_WITH_PEERS, run_batch, &comm->pending,
                       sizeof comm->pending);
    comm->pending.count = 0;
    return standin_leave(), ncclSuccess;
}

typedef struct {
    Clique *clique;
    pid_t process;
} Identity;

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    memcpy(id, &(Identity){standin_new(sizeof(Clique)), getpid()}, sizeof(Identity));
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    standin_enter();
    Identity identity;
    memcpy(&identity, &id, sizeof identity);
    REQUIRE(identity.process == getpid(), "NCCL between processes is not stood in for");
    Clique *clique = identity.clique;
    REQUIRE(config->blocking == 0, "a blocking communicator cannot time out");
    REQUIRE(size <= MAX_RANKS && rank >= 0 && rank < size && !clique->ranks[rank] &&
                (!clique->size || clique->size == size),
            "ranks disagree on a communicator");
    for (int other = 0; other < size; other++)
        REQUIRE(!clique->ranks[other] || clique->ranks[other]->gpu != standin_current_gpu(),
                "two ranks share a GPU");
    *out = clique->ranks[rank] = standin_create(sizeof **out);
    **out = (struct ncclComm){clique, rank, standin_current_gpu()};
    clique->size = size;
    clique->joined++;
    return standin_leave(), ncclInProgress;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    standin_enter();
    REQUIRE(!standin_graphs_with_peers(comm->gpu), "NCCL would wait forever for a graph to be destroyed");
    comm->is_finalized = true;
    return standin_leave(), ncclSuccess;
}

static ncclResult_t end_communicator(ncclComm_t comm) {
    REQUIRE(!comm->has_ended, "a communicator ends twice");
    comm->has_ended = true;
    convoy_standin.live_objects--;
    return standin_leave(), ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    standin_enter();
    convoy_standin.aborts_begun++;
    if (convoy_standin.settings.fault == FAULT_ABORT_HANGS) {
        end_communicator(comm);
        standin_enter();
        standin_hang();
    }
    return end_communicator(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    standin_enter();
    REQUIRE(comm->is_finalized, "a non-blocking communicator is destroyed before it is finalized");
    return end_communicator(comm);
}

ncclResult_t ncclGetVersion(int *version) {
    *version =
        convoy_standin.settings.nccl_version ? convoy_standin.settings.nccl_version : NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    (void)result;
    return "stand-in error";
}
