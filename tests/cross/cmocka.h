/* The part of cmocka's interface that the kernel tests use, for cross builds, which have no cmocka to link.
 * The first failure ends the program. A skip counts as one: every variant in such a build must run. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
    int (*setup)(void **state), (*teardown)(void **state); /* not supported */
    void *state;
};

#define cmocka_unit_test(test) cmocka_unit_test_prestate(test, NULL)
#define cmocka_unit_test_prestate(test, state)                                                               \
    { #test, test, NULL, NULL, state }
#define cmocka_run_group_tests(tests, setup, teardown) run_tests(tests, sizeof(tests) / sizeof(tests)[0])

#define print_message printf
#define print_error(...) fprintf(stderr, __VA_ARGS__)
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), exit(1))
#define skip() fail_msg("%s:%d: skipped", __FILE__, __LINE__)

#define assert_true(truth) ((truth) ? (void)0 : fail_msg("%s:%d: %s is false", __FILE__, __LINE__, #truth))
#define assert_false(truth) assert_true(!(truth))
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_int_equal(a, b) assert_true((long long)(a) == (long long)(b))
#define assert_in_range(value, least, most) assert_true((value) >= (least) && (value) <= (most))
#define assert_string_equal(a, b) assert_true(strcmp(a, b) == 0)
#define assert_memory_equal(a, b, size) assert_true(memcmp(a, b, size) == 0)

static inline int run_tests(const struct CMUnitTest *tests, size_t count) {
    for (size_t i = 0; i < count; i++) {
        void *state = tests[i].state;
        tests[i].run(&state);
        printf("passed: %s\n", tests[i].name);
    }
    return 0;
}
