/* The comparison that all back ends are judged by must itself catch faults. */
#include <stdlib.h>
#include <string.h>

#include "backend/reference/reference.h"
#include "support/check.h"
#include "support/op_check.h"

typedef enum { FAULT_VALUE, FAULT_GAP, FAULT_INPUT, FAULT_UNSTEADY } Fault;

typedef struct {
    Backend base;
    Fault fault;
    int runs;
} FaultyBackend;

static convoy_status run_faulty(Backend *backend, void *kernel, void *const operands[ROLE_COUNT],
                                void *scratch, convoy_error *err) {
    FaultyBackend *faulty = (FaultyBackend *)backend;
    const NodeSpec *spec = kernel;
    float *result = operands[ROLE_RESULT];
    CVY_TRY(cvy_reference_backend.run(backend, kernel, operands, scratch, err));
    if (faulty->fault == FAULT_VALUE)
        result[1] += 1e-4f;
    if (faulty->fault == FAULT_GAP)
        result[spec->operands[ROLE_RESULT].c] = 0;
    if (faulty->fault == FAULT_INPUT)
        *(float *)operands[ROLE_X] += 1;
    if (faulty->fault == FAULT_UNSTEADY)
        result[0] *= 1 + 1e-6f * (float)faulty->runs++;
    return CONVOY_OK;
}

static void each_fault_is_reported(void **state) {
    (void)state;
    static const struct {
        Fault fault;
        const char *words;
    } faults[] = {{FAULT_VALUE, "channel 1 is"},
                  {FAULT_GAP, "stray write"},
                  {FAULT_INPUT, "stray write"},
                  {FAULT_UNSTEADY, "other bits"}};
    BackendOps ops = cvy_reference_backend;
    ops.run = run_faulty;
    Device device = cvy_host_device();
    OpCase test = op_case_make(OP_MAP, DTYPE_F32, (OpShape){2, 2, 2, 5}, WITH_VIEWS);
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++) {
        FaultyBackend backend = {{&ops, &device}, faults[i].fault};
        OpReport report = op_case_compare(&backend.base, &test, 0);
        assert_int_equal(report.verdict, OP_DIFFERS);
        assert_non_null(strstr(report.message, faults[i].words));
    }
}

/* An output that the reference leaves unwritten, or computes from a gap, is NaN and fails here. */
static void the_reference_fills_every_output(void **state) {
    (void)state;
    convoy_error err;
    Backend *backend;
    ASSERT_OK(cvy_reference_backend.open(&(BackendConfig){0}, &backend, &err));
    OpCaseList list = {0};
    op_cases_add_convolutions(&list, DTYPE_F32);
    op_cases_add_others(&list, DTYPE_F32);
    op_cases_add_others(&list, DTYPE_F16);
    assert_int_equal(op_cases_check(backend, &list, 0), list.count);
    bool covered[OP_KERNEL_COUNT] = {0};
    for (int64_t i = 0; i < list.count; i++)
        covered[list.items[i].spec.op] = true;
    for (int op = 0; op < OP_KERNEL_COUNT; op++)
        assert_true(covered[op]);
    free(list.items);
    cvy_reference_backend.close(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_fault_is_reported),
                                       cmocka_unit_test(the_reference_fills_every_output)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
