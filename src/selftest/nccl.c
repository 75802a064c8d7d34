/* NCCL on a communicator of one rank, which is all that one GPU allows. Every collective then leaves its data
 * as it is, so this shows that NCCL starts, queues, is captured and ends as convoy drives it, and no more. */
#include "base/sizes.h"
#include "comm/fabric.h"
#include "selftest/check.h"

enum { COUNT = 1024, ROUNDS = 3 };

typedef struct {
    Backend *backend;
    World *world;
    Fabric *fabric;
    float *data; /* the input, the buffer of the collectives, and the output */
    void *recording;
} LoneRank;

static convoy_status queue_collectives(const LoneRank *rank, convoy_error *err) {
    Device *device = rank->backend->device;
    float *buffer = rank->data + COUNT;
    CVY_TRY(device->copy(device, LANE_COMPUTE, buffer, rank->data, COUNT * sizeof(float), err));
    for (CommKind kind = COMM_ALL_REDUCE; kind <= COMM_ALL_GATHER; kind++)
        CVY_TRY(rank->fabric->start(rank->fabric, 0, &(CommOp){kind, .data = buffer, COUNT, DTYPE_F32}, err));
    CVY_TRY(rank->fabric->wait(rank->fabric, 0, err));
    return device->copy(device, LANE_COMPUTE, buffer + COUNT, buffer, COUNT * sizeof(float), err);
}

static convoy_status record(LoneRank *rank, convoy_error *err) {
    Backend *backend = rank->backend;
    CVY_TRY(backend->ops->capture_begin(backend, true, err));
    convoy_status queued = queue_collectives(rank, err);
    convoy_status ended =
        backend->ops->capture_end(backend, &rank->recording, queued == CONVOY_OK ? err : NULL);
    return queued == CONVOY_OK ? ended : queued;
}

static convoy_status run_rounds(LoneRank *rank, bool records, convoy_error *err) {
    Backend *backend = rank->backend;
    Device *device = backend->device;
    if (records)
        CVY_TRY(record(rank, err));
    for (int round = 1; round <= ROUNDS; round++) {
        float sent[COUNT], received[COUNT];
        for (int i = 0; i < COUNT; i++)
            sent[i] = (float)(round * i + records);
        CVY_TRY(device->copy(device, LANE_COMPUTE, rank->data, sent, sizeof sent, err));
        CVY_TRY(records ? backend->ops->replay(backend, rank->recording, err) : queue_collectives(rank, err));
        CVY_TRY(rank->fabric->drain(rank->fabric, 0, err));
        CVY_TRY(device->copy(device, LANE_COMPUTE, received, rank->data + 2 * COUNT, sizeof received, err));
        CVY_TRY(device->synchronize(device, LANE_COMPUTE, err));
        for (int i = 0; i < COUNT; i++)
            if (received[i] != sent[i])
                return CVY_FAIL(err, CONVOY_ERROR_NUMERIC, "value %d of round %d is %g, not %g", i, round,
                                received[i], sent[i]);
    }
    return CONVOY_OK;
}

static convoy_status open_rank(const SelfTest *test, LoneRank *rank, convoy_error *err) {
    static const int worker = 0;
    static const Group alone = {1, &worker};
    BackendConfig config = test->config;
    config.nccl = USE_NCCL_EVEN_ALONE;
    CVY_TRY(cvy_world_create_single(&rank->world, err));
    CVY_TRY(test->backend->open(&config, &rank->backend, err));
    Device *device = rank->backend->device;
    CVY_TRY(device->allocate(device, MEMORY_DEVICE, 3 * COUNT * sizeof(float), (void **)&rank->data, err));
    FabricConfig fabric = {rank->world,           1, &worker, &rank->backend->device, 1, &alone,
                           config.timeout_seconds};
    return test->backend->create_fabric(&fabric, &rank->fabric, err);
}

void cvy_check_nccl(const SelfTest *test) {
    LoneRank rank = {0};
    convoy_error problem;
    bool is_off = test->config.nccl == USE_NCCL_NEVER;
    convoy_status status = is_off ? CONVOY_OK : open_rank(test, &rank, &problem);
    for (int records = 0; records < 2; records++) {
        const char *name = records ? "one rank, in a graph" : "one rank";
        const char *obstacle = is_off                ? "NCCL is switched off"
                               : status != CONVOY_OK ? records ? "it failed outside a graph" : NULL
                               : !rank.fabric        ? "this build has no NCCL"
                               : records && test->config.no_graph ? "graphs are switched off"
                                                                  : NULL;
        if (!obstacle && status == CONVOY_OK)
            status = run_rounds(&rank, records, &problem);
        cvy_check_report(test,
                         obstacle              ? CONVOY_CHECK_SKIPPED
                         : status == CONVOY_OK ? CONVOY_CHECK_PASSED
                                               : CONVOY_CHECK_FAILED,
                         name, "%s",
                         obstacle              ? obstacle
                         : status == CONVOY_OK ? "5 collectives, 3 rounds"
                                               : problem.message);
    }
    if (rank.backend)
        rank.backend->ops->discard(rank.backend, rank.recording);
    if (rank.fabric)
        rank.fabric->destroy(rank.fabric);
    if (rank.backend) {
        rank.backend->device->release(rank.backend->device, MEMORY_DEVICE, rank.data,
                                      3 * COUNT * sizeof(float));
        rank.backend->ops->close(rank.backend);
    }
    cvy_world_destroy(rank.world);
}
