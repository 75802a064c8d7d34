/* The NCCL fabric between ranks, which threads play here, and when a peer fails. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "cuda/fixture.h"

enum { RANKS = 2 };

typedef struct Job Job;

/* Takes the place of a World. */
typedef struct {
    Job *job;
    WorldInfo info;
    Backend *backend;
    Device *devices[RANKS];
    Fabric *fabric;
    float *data;
    convoy_status status;
    convoy_error err;
} Rank;

struct Job {
    Rank ranks[RANKS];
    double timeout_seconds;
    pthread_barrier_t barrier;
    const void *offered[RANKS];
    atomic_bool was_aborted, has_lost_a_rank;
};

static const WorldInfo *describe(const World *world) {
    return &((const Rank *)world)->info;
}

static convoy_status all_gather(World *world, const void *mine, int64_t size_bytes, void *all,
                                convoy_error *err) {
    (void)err;
    Rank *rank = (Rank *)world;
    rank->job->offered[rank->info.rank] = mine;
    pthread_barrier_wait(&rank->job->barrier);
    for (int i = 0; i < RANKS; i++)
        memcpy((char *)all + i * size_bytes, rank->job->offered[i], (size_t)size_bytes);
    pthread_barrier_wait(&rank->job->barrier);
    return CONVOY_OK;
}

static convoy_status broadcast(World *world, void *data, int64_t size_bytes, int root, convoy_error *err) {
    char all[RANKS * 128];
    if (size_bytes > 128)
        abort();
    all_gather(world, data, size_bytes, all, err);
    memcpy(data, all + root * size_bytes, (size_t)size_bytes);
    return CONVOY_OK;
}

static convoy_status check(World *world, convoy_error *err) {
    return ((Rank *)world)->job->has_lost_a_rank ? CVY_FAIL(err, CONVOY_ERROR_PEER, "rank 1 died")
                                                 : CONVOY_OK;
}

static void abort_world(World *world, const convoy_error *reason) {
    (void)reason;
    ((Rank *)world)->job->was_aborted = true;
}

static void *connect_rank(void *argument) {
    static const WorldCalls calls = {describe, broadcast, all_gather, check, abort_world};
    static const int workers[RANKS] = {0, 1};
    static const Group everyone = {RANKS, workers};
    Rank *rank = argument;
    FabricConfig config = {
        (World *)rank, RANKS, workers, rank->devices, 1, &everyone, rank->job->timeout_seconds};
    const CudaModule *module =
        (const CudaModule *)((const char *)rank->backend->ops - offsetof(CudaModule, ops));
    rank->status = module->create_fabric(&config, &calls, &rank->fabric, &rank->err);
    return NULL;
}

static void start_job(Job *job, int second_gpu, double timeout_seconds) {
    convoy_error err;
    pthread_t threads[RANKS];
    *job = (Job){.timeout_seconds = timeout_seconds};
    pthread_barrier_init(&job->barrier, NULL, RANKS);
    for (int i = 0; i < RANKS; i++) {
        Rank *rank = &job->ranks[i];
        *rank = (Rank){job, {i, RANKS}, open_cuda((BackendConfig){.gpu = i * second_gpu})};
        Device *device = rank->devices[i] = rank->backend->device;
        ASSERT_OK(device->allocate(device, MEMORY_DEVICE, sizeof(float), (void **)&rank->data, &err));
        ASSERT_OK(
            device->copy(device, LANE_COMPUTE, rank->data, &(float){(float)i + 3}, sizeof(float), &err));
        ASSERT_OK(device->synchronize(device, LANE_COMPUTE, &err));
    }
    for (int i = 0; i < RANKS; i++)
        pthread_create(&threads[i], NULL, connect_rank, &job->ranks[i]);
    for (int i = 0; i < RANKS; i++) {
        pthread_join(threads[i], NULL);
        err = job->ranks[i].err;
        ASSERT_OK(job->ranks[i].status);
    }
}

static void end_job(Job *job) {
    for (Rank *rank = job->ranks; rank < job->ranks + RANKS; rank++) {
        if (rank->fabric)
            rank->fabric->destroy(rank->fabric);
        rank->backend->device->release(rank->backend->device, MEMORY_DEVICE, rank->data, sizeof(float));
        rank->backend->ops->close(rank->backend);
    }
    pthread_barrier_destroy(&job->barrier);
}

static void queue_sum(Rank *rank) {
    convoy_error err;
    CommOp op = {COMM_ALL_REDUCE, .data = rank->data, .count = 1, .dtype = DTYPE_F32};
    ASSERT_OK(rank->fabric->start(rank->fabric, rank->info.rank, &op, &err));
    ASSERT_OK(rank->fabric->wait(rank->fabric, rank->info.rank, &err));
}

static void ranks_on_their_own_gpus_sum(void **state) {
    (void)state;
    convoy_error err;
    Job job;
    start_job(&job, 1, 600);
    for (int i = 0; i < RANKS; i++)
        queue_sum(&job.ranks[i]);
    for (int i = 0; i < RANKS; i++) {
        Rank *rank = &job.ranks[i];
        float sum = 0;
        ASSERT_OK(rank->devices[i]->copy(rank->devices[i], LANE_COMPUTE, &sum, rank->data, sizeof sum, &err));
        ASSERT_OK(rank->fabric->drain(rank->fabric, i, &err));
        assert_true(sum == 7);
    }
    end_job(&job);
    assert_false(job.was_aborted);
}

static void ranks_that_share_a_gpu_get_no_nccl(void **state) {
    (void)state;
    Job job;
    start_job(&job, 0, 600);
    assert_true(!job.ranks[0].fabric && !job.ranks[1].fabric);
    end_job(&job);
}

/* In the last two places, only the watchdog can end it. */
static void a_silent_peer_ends_any_wait_at_the_timeout(void **state) {
    (void)state;
    enum { IN_THE_FABRIC, IN_CUDA, IN_NCCL, PLACE_COUNT };
    for (int place = 0; place < PLACE_COUNT; place++) {
        convoy_error err;
        Job job;
        standin()->settings.nccl_blocks = place == IN_NCCL;
        start_job(&job, 1, 1);
        Rank *rank = &job.ranks[0];
        int64_t start_ns = cvy_now_ns();
        queue_sum(rank);
        CommOp op = {COMM_BROADCAST, .data = rank->data, .count = 1, .dtype = DTYPE_F32};
        ASSERT_FAILS(place == IN_NCCL   ? rank->fabric->start(rank->fabric, 0, &op, &err)
                     : place == IN_CUDA ? rank->devices[0]->synchronize(rank->devices[0], LANE_COMPUTE, &err)
                                        : rank->fabric->drain(rank->fabric, 0, &err),
                     CONVOY_ERROR_PEER, "waited 1 s for its NCCL peers");
        assert_true(cvy_seconds_since(start_ns) >= 1);
        end_job(&job);
        assert_true(job.was_aborted);
    }
}

static void a_dead_rank_or_an_abort_ends_the_wait_with_its_reason(void **state) {
    (void)state;
    for (int dies = 0; dies < 2; dies++) {
        convoy_error err;
        Job job;
        start_job(&job, 1, 600);
        Fabric *fabric = job.ranks[0].fabric;
        queue_sum(&job.ranks[0]);
        job.has_lost_a_rank = dies;
        if (!dies)
            fabric->abort(fabric, &(convoy_error){CONVOY_ERROR_PEER, "a worker gave up"});
        ASSERT_FAILS(fabric->drain(fabric, 0, &err), CONVOY_ERROR_PEER, dies ? "rank 1 died" : "gave up");
        CommOp op = {COMM_BROADCAST, .data = job.ranks[0].data, .count = 1, .dtype = DTYPE_F32};
        ASSERT_FAILS(fabric->start(fabric, 0, &op, &err), CONVOY_ERROR_PEER,
                     dies ? "rank 1 died" : "gave up");
        end_job(&job);
    }
}

static convoy_status connect_alone(Backend *const backends[2], double timeout_seconds, Fabric **fabric,
                                   convoy_error *err) {
    static const int workers[] = {0, 1}, ranks[] = {0, 0};
    static const Group everyone = {2, workers};
    static Device *devices[2];
    static World *world;
    if (!world)
        CVY_TRY(cvy_world_create_single(&world, err));
    for (int i = 0; i < 2; i++)
        devices[i] = backends[i]->device;
    return cuda_ops()->create_fabric(&(FabricConfig){world, 2, ranks, devices, 1, &everyone, timeout_seconds},
                                     fabric, err);
}

static void an_old_nccl_is_refused_and_stuck_aborts_do_not_hold_each_other(void **state) {
    (void)state;
    convoy_error err;
    Fabric *fabric;
    Backend *backends[] = {open_cuda((BackendConfig){0}), open_cuda((BackendConfig){.gpu = 1})};
    standin()->settings.nccl_version = 22501;
    ASSERT_FAILS(connect_alone(backends, 0.5, &fabric, &err), CONVOY_ERROR_DEVICE,
                 "NCCL 2.25 was loaded, but convoy needs 2.27");
    standin()->settings.nccl_version = 0;

    standin()->settings.fault = FAULT_ABORT_HANGS;
    ASSERT_OK(connect_alone(backends, 2, &fabric, &err));
    fabric->abort(fabric, &(convoy_error){CONVOY_ERROR_PEER, "a worker gave up"});
    fabric->destroy(fabric);
    assert_int_equal(standin()->aborts_begun, 2);
    for (int i = 0; i < 2; i++)
        backends[i]->ops->close(backends[i]);
}

int main(void) {
    require_standin();
    const struct CMUnitTest tests[] = {
        CUDA_TEST(ranks_on_their_own_gpus_sum), CUDA_TEST(ranks_that_share_a_gpu_get_no_nccl),
        CUDA_TEST(a_silent_peer_ends_any_wait_at_the_timeout),
        CUDA_TEST(a_dead_rank_or_an_abort_ends_the_wait_with_its_reason),
        CUDA_TEST(an_old_nccl_is_refused_and_stuck_aborts_do_not_hold_each_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
