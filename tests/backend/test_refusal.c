/* No back end ignores a feature: it declines the node instead. */
#include <stdlib.h>

#include "backend/backend.h"
#include "base/sizes.h"
#include "selftest/op_cases.h"
#include "support/check.h"

static void an_operand_or_activation_that_no_kernel_knows_is_declined(void **state) {
    (void)state;
    const char *const names[] = {"reference", "cpu", "cuda"};
    OpCaseList cases = {0};
    op_cases_add_convolutions(&cases, DTYPE_F32);
    op_cases_add_others(&cases, DTYPE_F32);
    for (int i = 0; i < CVY_COUNT_OF(names); i++) {
        convoy_error err;
        const BackendOps *ops;
        Backend *backend;
        ASSERT_OK(cvy_backend_find(names[i], &ops, &err));
        ASSERT_OK(ops->open(&(BackendConfig){.plan_only = true, .threads = 1}, &backend, &err));
        int64_t taken = 0;
        for (int64_t j = 0; j < cases.count; j++) {
            NodeSpec spec = cases.items[j].spec;
            if (cvy_op_has_window(spec.op))
                spec.attributes.window.filter_block = ops->filter_block(&spec.operands[ROLE_WEIGHT]);
            taken += ops->query(backend, &spec).supported;
            NodeSpec with_operand = spec, with_activation = spec;
            with_operand.operands[ROLE_TAIL] = (TensorSpec){DTYPE_F32, 64, 1, 1, 1, 1, 1};
            with_activation.stages.activation = ACTIVATION_COUNT;
            assert_false(ops->query(backend, &with_operand).supported);
            assert_false(ops->query(backend, &with_activation).supported);
        }
        assert_true(taken > cases.count / 2);
        ops->close(backend);
    }
    free(cases.items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operand_or_activation_that_no_kernel_knows_is_declined)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
