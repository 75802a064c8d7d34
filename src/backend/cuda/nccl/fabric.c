/* All of a worker's operations go to its one communication lane, so they run in the order given whichever
 * communicator they use. */
#include "backend/cuda/nccl/fabric.h"

#include <stdlib.h>

#include "backend/cuda/nccl/communicators.h"
#include "base/clock.h"

typedef struct {
    Fabric base;
    Communicators all;
} NcclFabric;

static ncclResult_t queue_collective(const CommOp *op, const Group *group, int worker, ncclComm_t comm,
                                     cudaStream_t stream) {
    ncclDataType_t type = op->dtype == DTYPE_BF16  ? ncclBfloat16
                          : op->dtype == DTYPE_F16 ? ncclFloat16
                                                   : ncclFloat32;
    size_t count = (size_t)op->count, share = count / (size_t)group->size;
    char *own = (char *)op->data + cvy_nccl_place(group, worker) * share * cvy_dtype_bytes(op->dtype);
    switch (op->kind) {
    case COMM_ALL_REDUCE:
        return ncclAllReduce(op->data, op->data, count, type, ncclSum, comm, stream);
    case COMM_REDUCE:
        return ncclReduce(op->data, op->data, count, type, ncclSum, op->root, comm, stream);
    case COMM_BROADCAST:
        return ncclBroadcast(op->data, op->data, count, type, op->root, comm, stream);
    case COMM_REDUCE_SCATTER:
        return ncclReduceScatter(op->data, own, share, type, ncclSum, comm, stream);
    default:
        return ncclAllGather(own, op->data, share, type, comm, stream);
    }
}

static ncclResult_t queue_transfer(const CommOp *op, ncclComm_t comm, cudaStream_t stream) {
    return op->kind == COMM_SEND ? ncclSend(op->data, (size_t)op->count, ncclUint8, op->root, comm, stream)
                                 : ncclRecv(op->data, (size_t)op->count, ncclUint8, op->root, comm, stream);
}

static ncclResult_t queue(Communicators *all, int worker, const CommOp *op) {
    const FabricConfig *config = &all->config;
    Member *member = &all->members[worker];
    bool is_transfer = cvy_comm_is_transfer(op);
    cudaStream_t stream = member->gpu->lanes[LANE_COMM];
    pthread_mutex_lock(&member->lock);
    ncclComm_t comm = member->comms[is_transfer ? config->group_count : cvy_nccl_slot(config, op->group)];
    ncclResult_t result = comm ? ncclGroupStart() : ncclInvalidUsage;
    if (result == ncclSuccess) {
        result = is_transfer ? queue_transfer(op, comm, stream)
                             : queue_collective(op, &config->groups[op->group], worker, comm, stream);
        ncclResult_t ended = ncclGroupEnd();
        if (result == ncclSuccess || result == ncclInProgress)
            result = ended;
    }
    pthread_mutex_unlock(&member->lock);
    return result;
}

static convoy_status start(Fabric *fabric, int worker, const CommOp *op, convoy_error *err) {
    Communicators *all = &((NcclFabric *)fabric)->all;
    Member *member = &all->members[worker];
    Gpu *gpu = member->gpu;
    if (!cvy_comm_is_transfer(op) &&
        (op->count == 0 || (all->config.groups[op->group].size == 1 && gpu->nccl != USE_NCCL_EVEN_ALONE)))
        return CONVOY_OK;
    CVY_TRY(gpu->device.order(&gpu->device, LANE_COMPUTE, LANE_COMM, err));
    CVY_TRY(cvy_nccl_check(all, queue(all, worker, op), err));
    CVY_TRY(cvy_nccl_settle(all, worker, err));
    if (gpu->is_capturing)
        return CONVOY_OK;
    pthread_mutex_lock(&member->lock);
    cudaError_t result = cudaEventRecord(member->finished, gpu->lanes[LANE_COMM]);
    member->started_ns = cvy_now_ns();
    pthread_mutex_unlock(&member->lock);
    return cvy_cuda_check(result, "recording an event", err);
}

static convoy_status wait_for_operations(Fabric *fabric, int worker, convoy_error *err) {
    Device *device = &((NcclFabric *)fabric)->all.members[worker].gpu->device;
    return device->order(device, LANE_COMM, LANE_COMPUTE, err);
}

static convoy_status drain(Fabric *fabric, int worker, convoy_error *err) {
    Communicators *all = &((NcclFabric *)fabric)->all;
    Gpu *gpu = all->members[worker].gpu;
    CVY_TRY(cvy_gpu_select(gpu, err));
    int64_t since_ns = cvy_now_ns();
    cudaError_t state;
    while ((state = cudaStreamQuery(gpu->lanes[LANE_COMPUTE])) == cudaErrorNotReady)
        CVY_TRY(cvy_nccl_linger(all, worker, since_ns, err));
    CUDA_TRY(state, "running a step");
    /* An abort also lets the lane finish. */
    return cvy_nccl_settle(all, worker, err);
}

static void abort_fabric(Fabric *fabric, const convoy_error *reason) {
    (void)cvy_nccl_fail(&((NcclFabric *)fabric)->all, reason, NULL);
}

static void destroy(Fabric *fabric) {
    if (fabric)
        cvy_nccl_close(&((NcclFabric *)fabric)->all);
    free(fabric);
}

/* Earlier ones break on non-blocking communicators that are captured in graphs, two at a time. */
static convoy_status check_version(convoy_error *err) {
    int version = 0;
    if (ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 27, 0))
        return CONVOY_OK;
    return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                    "NCCL %d.%d was loaded, but convoy needs 2.27 or later; install one, or use `no-nccl`",
                    version / 10000, version % 10000 / 100);
}

convoy_status cvy_nccl_fabric_create(const FabricConfig *config, const WorldCalls *world, Fabric **out,
                                     convoy_error *err) {
    *out = NULL;
    int first = 0;
    while (!config->devices[first])
        first++;
    NcclUse use = ((const Gpu *)config->devices[first])->nccl;
    bool distinct = use == USE_NCCL_EVEN_ALONE;
    if (config->worker_count > 1 && use != USE_NCCL_NEVER)
        CVY_TRY(cvy_nccl_gpus_are_distinct(config, world, &distinct, err));
    if (!distinct)
        return CONVOY_OK;
    CVY_TRY(check_version(err));
    NcclFabric *fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return CVY_OUT_OF_MEMORY(err);
    fabric->base = (Fabric){"nccl", true, start, wait_for_operations, drain, abort_fabric, destroy};
    fabric->all.config = *config;
    fabric->all.world = world;
    convoy_status status = cvy_nccl_open(&fabric->all, err);
    if (status == CONVOY_OK)
        *out = &fabric->base;
    else
        destroy(&fabric->base);
    return status;
}
