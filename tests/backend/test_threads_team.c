#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/team.h"
#include "support/check.h"
#include "support/op_check.h"

enum { THREADS = 7, ROUNDS = 20, PIECES = 50 };

typedef struct {
    int written[THREADS], claims[PIECES], cores[THREADS];
    atomic_int stale_reads;
} Board;

static void exchange(void *context, const TeamMember *member) {
    Board *board = context;
    for (int round = 1; round <= ROUNDS; round++) {
        board->written[member->index] = round;
        for (int64_t piece; (piece = cvy_team_claim(member, PIECES)) >= 0;)
            board->claims[piece]++;
        if (round == 2 && member->index == member->count - 1)
            usleep(3000); /* long enough for the others to fall asleep */
        cvy_team_barrier(member);
        board->stale_reads += board->written[(member->index + 1) % member->count] != round;
        cvy_team_barrier(member);
    }
}

static void barriers_order_members_and_each_piece_is_claimed_once(void **state) {
    (void)state;
    convoy_error err;
    Team *team;
    ASSERT_OK(cvy_team_create(THREADS, NULL, &team, &err));
    for (int count = THREADS; count >= 1; count -= 2) {
        Board board = {0};
        cvy_team_run(team, count, exchange, &board);
        assert_int_equal(board.stale_reads, 0);
        for (int i = 0; i < THREADS; i++)
            assert_int_equal(board.written[i], i < count ? ROUNDS : 0);
        for (int piece = 0; piece < PIECES; piece++)
            assert_int_equal(board.claims[piece], 1);
    }
    cvy_team_destroy(team);
}

static void note_core(void *context, const TeamMember *member) {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    ((Board *)context)->cores[member->index] = CPU_COUNT(&set) == 1 ? sched_getcpu() : -1;
}

static void members_are_pinned_and_the_caller_is_set_free_again(void **state) {
    (void)state;
    convoy_error err;
    cpu_set_t before, after;
    sched_getaffinity(0, sizeof before, &before);
    int cores[] = {sched_getcpu(), sched_getcpu()};
    Team *team;
    Board board = {0};
    ASSERT_OK(cvy_team_create(2, cores, &team, &err));
    cvy_team_run(team, 2, note_core, &board);
    cvy_team_destroy(team);
    sched_getaffinity(0, sizeof after, &after);
    assert_memory_equal(board.cores, cores, sizeof cores);
    assert_true(CPU_EQUAL(&before, &after));
}

static void kernels_merge_their_threads_sums(void **state) {
    (void)state;
    convoy_error err;
    Backend *backend;
    ASSERT_OK(cvy_cpu_backend.open(&(BackendConfig){.threads = 5, .convolutions = CONVOLUTIONS_OWN}, &backend,
                                   &err));
    OpShape shape = {2, 23, 21, 67, 0, 3, 3, 1, 1, 1};
    OpCase cases[] = {op_case_make(OP_MAP, DTYPE_F32, shape, WITH_MOMENTS | WITH_OFFSET),
                      op_case_make(OP_AVG_POOL_GRAD, DTYPE_BF16, shape, WITH_GRAD_SUMS | WITH_VIEWS)};
    assert_int_equal(op_cases_check(backend, &(OpCaseList){cases, 2}, 0), 2);
    cvy_cpu_backend.close(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(barriers_order_members_and_each_piece_is_claimed_once),
        cmocka_unit_test(members_are_pinned_and_the_caller_is_set_free_again),
        cmocka_unit_test(kernels_merge_their_threads_sums)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
