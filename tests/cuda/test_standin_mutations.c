/* The emulator and the lazy streams notice a missing barrier or event wait. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/training.h"
#include "selftest/op_compare.h"

enum { BARRIERS_IN_THE_SOURCE = 6 };

static bool some_kernel_differs(Backend *backend, const OpCaseList *list) {
    for (int descends = 0; descends < 2; descends++) {
        standin()->settings.descends = descends;
        for (int64_t i = 0; i < list->count; i++)
            if (op_case_compare(backend, &list->items[i], 0).verdict == OP_DIFFERS)
                return true;
    }
    return false;
}

static void each_barrier_is_missed(void **state) {
    (void)state;
    OpCaseList all = {0}, list = {0};
    op_cases_add_others(&all, DTYPE_F32);
    for (int64_t i = 0; i < all.count; i++)
        if (all.items[i].spec.op == OP_LOSS)
            assert_true(CVY_PUSH(list, all.items[i]));
    assert_true(CVY_PUSH(list, op_case_make(OP_MAP, DTYPE_F32, (OpShape){2, 9, 9, 128}, WITH_MOMENTS)));
    assert_true(CVY_PUSH(list, op_case_make(OP_AVG_POOL, DTYPE_F32, (OpShape){2, 5, 5, 8, 0, 5, 5, 1}, 0)));
    Backend *backend = open_cuda((BackendConfig){0});
    assert_false(some_kernel_differs(backend, &list));
    assert_int_equal(standin()->barriers_seen, BARRIERS_IN_THE_SOURCE);
    for (int barrier = 1; barrier <= BARRIERS_IN_THE_SOURCE; barrier++) {
        standin()->settings.dropped_barrier = barrier;
        if (!some_kernel_differs(backend, &list))
            fail_msg("nothing noticed the removal of barrier %d", barrier);
    }
    backend->ops->close(backend);
    free(all.items);
    free(list.items);
}

/* Without a wait the threads race, so the run may also break one of the stand-in's rules, which aborts. */
static bool trains_like_the_reference(DroppedWaits dropped) {
    enum { AGREES, DIFFERS = 42 };
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        standin()->settings.dropped_waits = dropped;
        PlanRequest request = rig_request(small_model(), 2);
        request.replicas = 2;
        _exit(distance_from_reference(request, (const int[]){0, 1}, "nccl", 0) < 1e-3 ? AGREES : DIFFERS);
    }
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    if (WIFSIGNALED(outcome)) {
        assert_int_equal(WTERMSIG(outcome), SIGABRT);
        return false;
    }
    assert_true(WEXITSTATUS(outcome) == AGREES || WEXITSTATUS(outcome) == DIFFERS);
    return WEXITSTATUS(outcome) == AGREES;
}

static void each_wait_around_communication_is_missed(void **state) {
    (void)state;
    assert_true(trains_like_the_reference(DROP_NO_WAITS));
    assert_false(trains_like_the_reference(DROP_WAITS_BEFORE_COMM));
    assert_false(trains_like_the_reference(DROP_WAITS_AFTER_COMM));
}

int main(void) {
    require_standin();
    const struct CMUnitTest tests[] = {CUDA_TEST(each_barrier_is_missed),
                                       CUDA_TEST(each_wait_around_communication_is_missed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
