/* Convolutions through oneDNN against the reference. */
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "support/check.h"
#include "support/op_check.h"

#ifdef CVY_HAVE_ONEDNN
static Backend *open_onednn(int threads, bool plan_only) {
    convoy_error err;
    Backend *backend;
    BackendConfig config = {.plan_only = plan_only, .threads = threads, .convolutions = CONVOLUTIONS_ONEDNN};
    ASSERT_OK(cvy_cpu_backend.open(&config, &backend, &err));
    return backend;
}

static void convolutions_agree(void **state) {
    (void)state;
    OpCaseList all = {0}, bare = {0};
    op_cases_add_convolutions(&all, DTYPE_F32);
    op_cases_add_convolutions(&all, DTYPE_BF16);
    for (int64_t i = 0; i < all.count; i++)
        if (op_case_is_required(&all.items[i]))
            assert_true(CVY_PUSH(bare, all.items[i]));
    /* Its barriers and scratch now rest on OpenMP's threads. */
    assert_true(CVY_PUSH(bare, op_case_make(OP_MAP, DTYPE_F32, (OpShape){4, 15, 15, 33}, WITH_MOMENTS)));
    for (int threads = 1; threads <= 2; threads++) {
        Backend *backend = open_onednn(threads, false);
        assert_int_equal(op_cases_check(backend, &bare, 0), bare.count);
        cvy_cpu_backend.close(backend);
    }
    free(all.items);
    free(bare.items);
}

static void planning_gives_the_scratch_of_a_run_and_declines_stages(void **state) {
    (void)state;
    NodeSpec spec =
        op_case_make(OP_CONV_WEIGHT_GRAD, DTYPE_F32, (OpShape){8, 14, 14, 32, 32, 3, 3, 1, 1, 1}, 0).spec;
    spec.attributes.window.filter_block = cvy_cpu_backend.filter_block(&spec.operands[ROLE_TARGET]);
    Backend *planner = open_onednn(3, true);
    KernelInfo planned = cvy_cpu_backend.query(planner, &spec);
    Backend *runner = open_onednn(3, false);
    assert_true(planned.supported);
    assert_string_equal(planned.kernel, "onednn");
    assert_int_equal(planned.scratch_bytes, cvy_cpu_backend.query(runner, &spec).scratch_bytes);
    spec.stages.x_activation = ACTIVATION_RELU;
    assert_false(cvy_cpu_backend.query(planner, &spec).supported);
    cvy_cpu_backend.close(runner);
    cvy_cpu_backend.close(planner);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions_agree),
        cmocka_unit_test(planning_gives_the_scratch_of_a_run_and_declines_stages)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) {
    print_message("skipped: this build has no oneDNN\n");
    return 77;
}
#endif
