/* Runs alone, with threads only, and under each MPI's launcher, where every rank holds some workers. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "comm/fabric.h"
#include "support/check.h"

enum { MOST_WORKERS = 16, ALL = 0, EVEN = 1, ODD = 2 };

/* A device whose addresses fault on the host, and name the device that they belong to. */
typedef struct {
    Device device;
    uintptr_t mark;
} FarDevice;

static const uintptr_t mark_bits = (uintptr_t)0x1f << 50;

static void *near(const void *address) {
    return (void *)((uintptr_t)address & ~mark_bits);
}

static convoy_status far_allocate(Device *device, MemoryKind kind, int64_t size_bytes, void **out,
                                  convoy_error *err) {
    (void)err;
    uintptr_t mark = kind == MEMORY_DEVICE ? ((FarDevice *)device)->mark : 0;
    *out = (void *)((uintptr_t)calloc((size_t)size_bytes + 1, 1) | mark);
    return CONVOY_OK;
}

static void far_release(Device *device, MemoryKind kind, void *memory, int64_t size_bytes) {
    (void)device, (void)kind, (void)size_bytes;
    free(near(memory));
}

static convoy_status far_copy(Device *device, Lane lane, void *to, const void *from, int64_t size_bytes,
                              convoy_error *err) {
    return cvy_host_device().copy(device, lane, near(to), near(from), size_bytes, err);
}

static convoy_status far_sum(Device *device, Lane lane, void *to, const void *const *sources,
                             int source_count, int64_t count, DType dtype, convoy_error *err) {
    const void *reachable[MOST_WORKERS];
    for (int i = 0; i < source_count; i++) {
        if (((uintptr_t)sources[i] & mark_bits) != ((FarDevice *)device)->mark)
            return CVY_FAIL(err, CONVOY_ERROR_DEVICE, "a source lies on another device");
        reachable[i] = near(sources[i]);
    }
    return cvy_host_device().sum(device, lane, near(to), reachable, source_count, count, dtype, err);
}

typedef enum { ON_HOST, ON_DEVICES, ON_BOTH } Placement;

typedef struct Rig Rig;
typedef convoy_status Script(Rig *rig, int worker, convoy_error *err);

struct Rig {
    World *world;
    Fabric *fabric;
    int worker_count, rank, rank_of_worker[MOST_WORKERS], members[3][MOST_WORKERS];
    FarDevice storage[MOST_WORKERS];
    Device *devices[MOST_WORKERS];
    Group groups[3];
    Script *script;
};

/* Odd ranks hold one worker fewer, and at least one. */
static void open_rig(Rig *rig, World *world, int workers_per_rank, Placement placement) {
    convoy_error err;
    *rig = (Rig){.world = world, .rank = cvy_world_info(world)->rank};
    for (int rank = 0; rank < cvy_world_info(world)->size; rank++)
        for (int i = 0; i < cvy_max(workers_per_rank - rank % 2, 1); i++)
            rig->rank_of_worker[rig->worker_count++] = rank;
    for (int worker = 0; worker < rig->worker_count; worker++) {
        Device *device = &rig->storage[worker].device;
        rig->storage[worker] = (FarDevice){cvy_host_device(), (uintptr_t)(worker + 1) << 50};
        if (placement == ON_DEVICES || (placement == ON_BOTH && worker % 2))
            *device = (Device){false,   far_allocate,  far_release,        far_copy,
                               far_sum, device->order, device->synchronize};
        rig->devices[worker] = rig->rank_of_worker[worker] == rig->rank ? device : NULL;
        rig->members[ALL][rig->groups[ALL].size++] = worker;
        rig->members[EVEN + worker % 2][rig->groups[EVEN + worker % 2].size++] = worker;
    }
    for (int group = 0; group < 3; group++)
        rig->groups[group].workers = rig->members[group];
    FabricConfig config = {
        world,      rig->worker_count, rig->rank_of_worker, rig->devices, rig->worker_count > 1 ? 3 : 2,
        rig->groups};
    ASSERT_OK(cvy_fabric_create(&config, &rig->fabric, &err));
}

typedef struct {
    Rig *rig;
    int worker;
    pthread_t thread;
    convoy_error err;
} Player;

static void *play(void *argument) {
    Player *player = argument;
    Rig *rig = player->rig;
    if (rig->script(rig, player->worker, &player->err) != CONVOY_OK)
        rig->fabric->abort(rig->fabric, &player->err);
    return NULL;
}

/* Every local worker must end with that status and those words. */
static void run_script(World *world, int workers_per_rank, Placement placement, Script *script,
                       convoy_status status, const char *words) {
    Rig rig;
    Player players[MOST_WORKERS];
    int count = 0;
    open_rig(&rig, world, workers_per_rank, placement);
    rig.script = script;
    for (int worker = 0; worker < rig.worker_count; worker++)
        if (rig.devices[worker]) {
            players[count] = (Player){&rig, worker};
            assert_int_equal(pthread_create(&players[count].thread, NULL, play, &players[count]), 0);
            count++;
        }
    for (int i = 0; i < count; i++)
        pthread_join(players[i].thread, NULL);
    rig.fabric->destroy(rig.fabric);
    for (int i = 0; i < count; i++)
        check_status(players[i].err.status, status, &players[i].err, words, __FILE__, __LINE__);
}

static void run_everywhere(World *world, Script *script) {
    for (int workers = 1; workers <= 3; workers += 2)
        for (Placement placement = ON_HOST; placement <= ON_BOTH; placement++)
            run_script(world, workers, placement, script, CONVOY_OK, "");
}

/* Small integers, so that sums are exact in every type and order. */
static float input_of(int worker, int64_t index) {
    return (float)((worker * 7 + index * 3 + index / 11) % 13);
}

static void *make_input(Rig *rig, int worker, DType dtype, int64_t count) {
    void *data = NULL;
    rig->devices[worker]->allocate(rig->devices[worker], MEMORY_DEVICE, count * 4, &data, NULL);
    for (int64_t i = 0; i < count; i++)
        cvy_element_store(dtype, near(data), i, input_of(worker, i));
    return data;
}

static void drop_input(Rig *rig, int worker, void *data, int64_t count) {
    rig->devices[worker]->release(rig->devices[worker], MEMORY_DEVICE, data, count * 4);
}

static convoy_status check_result(const Group *group, int worker, const CommOp *op, convoy_error *err) {
    for (int64_t i = 0; i < op->count; i++) {
        int owner =
            group->workers[op->kind >= COMM_REDUCE_SCATTER ? i / (op->count / group->size) : op->root];
        float expected = 0;
        for (int member = 0; member < group->size; member++)
            expected += input_of(group->workers[member], i);
        if (op->kind == COMM_BROADCAST || op->kind == COMM_ALL_GATHER)
            expected = input_of(owner, i);
        bool is_defined = owner == worker || (op->kind != COMM_REDUCE && op->kind != COMM_REDUCE_SCATTER);
        if (is_defined && cvy_element_load(op->dtype, near(op->data), i) != expected)
            return CVY_FAIL(err, CONVOY_ERROR_INTERNAL,
                            "kind %d, group %d, %s: element %lld of worker %d is wrong", op->kind, op->group,
                            cvy_dtype_name(op->dtype), (long long)i, worker);
    }
    return CONVOY_OK;
}

static convoy_status every_collective(Rig *rig, int worker, convoy_error *err) {
    const struct {
        int group;
        DType dtype;
        int64_t part;
    } cases[] = {{ALL, DTYPE_F32, 1},
                 {ALL, DTYPE_F32, rig->worker_count == 3 ? 40001 : 1001}, /* more than one piece of a sum */
                 {ALL, DTYPE_BF16, 37},
                 {EVEN + worker % 2, DTYPE_F16, 301}};
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        const Group *group = &rig->groups[cases[i].group];
        CommOp ops[COMM_SEND];
        convoy_status status = CONVOY_OK;
        for (CommKind kind = 0; kind < COMM_SEND; kind++) {
            int64_t count = kind >= COMM_REDUCE_SCATTER ? cases[i].part * group->size : cases[i].part * 3 - 2;
            ops[kind] = (CommOp){
                kind,  cases[i].group, (i + 1) % group->size, make_input(rig, worker, cases[i].dtype, count),
                count, cases[i].dtype};
            status = status ? status : rig->fabric->start(rig->fabric, worker, &ops[kind], err);
        }
        status = status ? status : rig->fabric->wait(rig->fabric, worker, err);
        for (CommKind kind = 0; kind < COMM_SEND; kind++) {
            status = status ? status : check_result(group, worker, &ops[kind], err);
            drop_input(rig, worker, ops[kind].data, ops[kind].count);
        }
        CVY_TRY(status);
    }
    return CONVOY_OK;
}

static void collectives_give_the_defined_results(void **world) {
    run_everywhere(*world, every_collective);
}

/* A send lasts until it is received, so every other worker receives first. */
static convoy_status pass_round_a_ring(Rig *rig, int worker, convoy_error *err) {
    enum { COUNT = 30011 };
    int count = rig->worker_count, previous = (worker + count - 1) % count;
    if (count == 1)
        return CONVOY_OK;
    void *mine = make_input(rig, worker, DTYPE_F32, COUNT),
         *theirs = make_input(rig, worker, DTYPE_F32, COUNT);
    CommOp ops[] = {{COMM_SEND, .root = (worker + 1) % count, mine, COUNT * 4},
                    {COMM_RECEIVE, .root = previous, theirs, COUNT * 4}};
    for (int i = 0; i < 2; i++)
        CVY_TRY(rig->fabric->start(rig->fabric, worker, &ops[(worker + i) % 2], err));
    CVY_TRY(rig->fabric->wait(rig->fabric, worker, err));
    CommOp as_if = {COMM_BROADCAST, .root = previous, .data = theirs, .count = COUNT, .dtype = DTYPE_F32};
    convoy_status status = check_result(&rig->groups[ALL], worker, &as_if, err);
    drop_input(rig, worker, mine, COUNT);
    drop_input(rig, worker, theirs, COUNT);
    return status;
}

static void transfers_reach_their_peers(void **world) {
    run_everywhere(*world, pass_round_a_ring);
}

/* (1 + 2^24) - 2^24 is 0 in fp32, and 1 in the opposite order. Later members come first. */
static convoy_status sum_in_reverse_arrival(Rig *rig, int worker, convoy_error *err) {
    float value = (float[]){1, 0x1p24f, -0x1p24f}[worker], values[3] = {value, value, value};
    usleep((useconds_t)(2 - worker) * 5000);
    CVY_TRY(rig->fabric->start(rig->fabric, worker, &(CommOp){.data = values, 3, DTYPE_F32}, err));
    CVY_TRY(rig->fabric->wait(rig->fabric, worker, err));
    return values[0] || values[1] || values[2] ? CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "wrong order")
                                               : CONVOY_OK;
}

static convoy_status fail_on_one_worker(Rig *rig, int worker, convoy_error *err) {
    float value = 0;
    if (worker == 2) {
        usleep(20000);
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE, "the fan fell off");
    }
    CommOp op = {.data = &value, 1, DTYPE_F32};
    if (worker == 1)
        op = (CommOp){COMM_SEND, .root = 2, &value, sizeof value};
    CVY_TRY(rig->fabric->start(rig->fabric, worker, &op, err));
    return rig->fabric->wait(rig->fabric, worker, err);
}

static void run_in_threads(Script *script, convoy_status status, const char *words) {
    convoy_error err;
    World *alone;
    ASSERT_OK(cvy_world_create_single(&alone, &err));
    run_script(alone, 3, ON_HOST, script, status, words);
    cvy_world_destroy(alone);
}

static void threads_sum_in_member_order(void **world) {
    (void)world;
    run_in_threads(sum_in_reverse_arrival, CONVOY_OK, "");
}

static void a_failed_worker_ends_the_waits_of_the_others(void **world) {
    (void)world;
    run_in_threads(fail_on_one_worker, CONVOY_ERROR_DEVICE, "the fan fell off");
}

/* Worker 0 does not call the fabric again until the other ranks, which need its data, have finished. */
static convoy_status finish_without_a_wait(Rig *rig, int worker, convoy_error *err) {
    enum { COUNT = 100000 };
    CommOp op = {.data = make_input(rig, worker, DTYPE_F32, COUNT), COUNT, DTYPE_F32};
    CVY_TRY(rig->fabric->start(rig->fabric, worker, &op, err));
    if (worker != 0)
        CVY_TRY(rig->fabric->wait(rig->fabric, worker, err));
    if (worker == 0 || rig->rank_of_worker[worker - 1] != rig->rank)
        CVY_TRY(cvy_world_barrier(rig->world, err));
    CVY_TRY(rig->fabric->wait(rig->fabric, worker, err));
    convoy_status status = check_result(&rig->groups[ALL], worker, &op, err);
    drop_input(rig, worker, op.data, COUNT);
    return status;
}

static void sums_advance_while_a_worker_is_elsewhere(void **world) {
    run_script(*world, 2, ON_HOST, finish_without_a_wait, CONVOY_OK, "");
}

static void the_first_ranks_form_a_world_of_their_own(void **world) {
    convoy_error err;
    const WorldInfo *whole = cvy_world_info(*world);
    for (int size = 1; size <= whole->size; size++) {
        World *part;
        ASSERT_OK(cvy_world_split(*world, size, &part, &err));
        assert_int_equal(part != NULL, whole->rank < size);
        if (!part)
            continue;
        double one = 1, speed;
        int32_t mine[100] = {[99] = whole->rank}, all[MOST_WORKERS][100];
        ASSERT_OK(cvy_world_sum(part, &one, 1, &err));
        ASSERT_OK(cvy_world_all_gather(part, mine, sizeof mine, all, &err));
        ASSERT_OK(cvy_world_broadcast(part, mine, sizeof mine, size - 1, &err));
        ASSERT_OK(convoy_cluster_measure_all_reduce(part, 4096, &speed, &err));
        assert_true(one == size && all[size - 1][99] == size - 1 && mine[99] == size - 1);
        assert_int_equal(speed > 0, size > 1);
        assert_int_equal(cvy_world_info(part)->local_size, size);
        run_script(part, 1, ON_HOST, pass_round_a_ring, CONVOY_OK, "");
        cvy_world_destroy(part);
    }
    World *part;
    ASSERT_FAILS(cvy_world_split(*world, whole->size + 1, &part, &err), CONVOY_ERROR_USAGE, "ranks");
}

static int open_world(void **world) {
    convoy_error err;
    if (cvy_world_create(120, NULL, (World **)world, &err) == CONVOY_OK)
        return 0;
    print_error("%s\n", err.message);
    return 1;
}

static int close_world(void **world) {
    cvy_world_destroy(*world);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(collectives_give_the_defined_results),
        cmocka_unit_test(transfers_reach_their_peers),
        cmocka_unit_test(threads_sum_in_member_order),
        cmocka_unit_test(a_failed_worker_ends_the_waits_of_the_others),
        cmocka_unit_test(sums_advance_while_a_worker_is_elsewhere),
        cmocka_unit_test(the_first_ranks_form_a_world_of_their_own),
    };
    return cmocka_run_group_tests(tests, open_world, close_world);
}
