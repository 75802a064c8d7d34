/* The checker refuses lists that would hang, mix up messages or share live memory. */
#include <stdlib.h>

#include "plan/step/assemble.h"
#include "plan/step/checker.h"
#include "plan/step/emit.h"
#include "support/check.h"

static void assert_flaw(WorkerPlan **workers, const char *words) {
    convoy_error err;
    Simulation simulation = {0};
    ASSERT_FAILS(cvy_check_pipeline(workers, 2, LIST_TRAIN, &simulation, &err), CONVOY_ERROR_INTERNAL, words);
}

/* The first worker sends and then receives, and the second does the opposite. */
static void the_checker_finds_each_flaw(void **state) {
    (void)state;
    convoy_error err;
    Simulation simulation = {0};
    Backend backend = {&(BackendOps){.uses_host_memory = true}};
    PlanSetup setup = {{.backend = &backend, .stages = 2}};
    WorkerPlan *workers[2];
    for (int i = 0; i < 2; i++) {
        workers[i] = calloc(1, sizeof(WorkerPlan));
        workers[i]->setup = &setup;
        InstructionList *list = &workers[i]->lists[LIST_TRAIN];
        assert_true(CVY_PUSH(list->buffers, (Buffer){0}));
        for (int chunk = 0; chunk < 2; chunk++)
            cvy_emit_transfer(workers[i], list, chunk == i ? COMM_SEND : COMM_RECEIVE, 1 - i,
                              (Turn){.chunk = chunk}, cvy_new_buffer(list, 64), 64);
        cvy_emit_wait(list, "both");
        assert_int_equal(cvy_list_place_buffers(list, 0), 2 * BUFFER_ALIGNMENT);
    }
    ASSERT_OK(cvy_check_pipeline(workers, 2, LIST_TRAIN, &simulation, &err));
    Buffer *buffers = workers[0]->lists[LIST_TRAIN].buffers.items;
    buffers[2].offset_bytes = buffers[1].offset_bytes + 63;
    assert_flaw(workers, "overlap");
    Instruction *receive = workers[1]->lists[LIST_TRAIN].instructions.items;
    receive->chunk = 1;
    assert_flaw(workers, "another message");
    receive->comm.kind = COMM_SEND;
    assert_flaw(workers, "wait for ever");
    for (int i = 0; i < 2; i++)
        cvy_worker_plan_destroy(workers[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_checker_finds_each_flaw)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
