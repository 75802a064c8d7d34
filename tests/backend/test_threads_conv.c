/* Every variant of our own convolutions against the reference. CONVOY_CONV_CASES multiplies the random cases.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/isa.h"
#include "base/sizes.h"
#include "selftest/op_compare.h"
#include "support/check.h"

/* The bounds of docs/architecture.md. The second form rounds its transformed operands to bf16, which adds
 * an error of deviation 0.005. */
#define WINOGRAD_TOLERANCE 4e-5
#define WINOGRAD_BF16_TOLERANCE 0x1p-5

enum {
    FORWARD = WITH_X_COEF | WITH_X_RELU | WITH_MOMENTS,
    BACKWARD = WITH_ADDEND | WITH_IN_PLACE | WITH_GATE_COEF | WITH_GRAD_SUMS
};

static const OpId directions[] = {OP_CONV, OP_CONV_DATA_GRAD, OP_CONV_WEIGHT_GRAD};
static const DType dtypes[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};

static Backend *open_variant(const char *isa, int threads, bool no_winograd) {
    const BackendOps *ops;
    Backend *backend = NULL;
    convoy_error err;
    ASSERT_OK(cvy_backend_find("cpu", &ops, &err));
    BackendConfig config = {.threads = threads,
                            .isa = isa,
                            .convolutions = CONVOLUTIONS_OWN,
                            .no_winograd = no_winograd,
                            .first_cache_bytes = threads % 2 ? 48 << 10 : 32 << 10,
                            .cache_bytes = (int64_t)512 << (10 + threads % 3)};
    if (ops->open(&config, &backend, &err) != CONVOY_OK) {
        assert_int_equal(err.status, CONVOY_ERROR_UNSUPPORTED);
        print_message("%s\n", err.message);
        skip();
    }
    return backend;
}

static bool runs(const char *kernel, const Backend *backend, OpCase test) {
    Role filter = test.spec.op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_WEIGHT;
    test.spec.attributes.window.filter_block = backend->ops->filter_block(&test.spec.operands[filter]);
    KernelInfo info = backend->ops->query(backend, &test.spec);
    assert_true(info.supported);
    return strstr(info.kernel, kernel) != NULL;
}

/* Returns the error. */
static double check(Backend *backend, OpCase test) {
    double bound = runs("winograd-bf16", backend, test) ? WINOGRAD_BF16_TOLERANCE
                   : runs("winograd", backend, test)    ? WINOGRAD_TOLERANCE
                                                        : 0;
    OpReport report = op_case_compare(backend, &test, fmax(bound, op_case_tolerance(&test)));
    if (report.verdict != OP_AGREES)
        fail_msg("%s: %s", backend->description, report.message);
    return report.error;
}

static int rounds(int usual) {
    const char *factor = getenv("CONVOY_CONV_CASES");
    return usual * (factor ? (int)strtol(factor, NULL, 10) : 1);
}

static int between(Random *random, int least, int most) {
    return least + (int)cvy_random_below(random, most - least + 1);
}

static void random_nodes_agree(void **state) {
    Random random = cvy_random_stream(1, cvy_hash(0, *state, strlen(*state)), 0);
    for (int round = 0; round < rounds(6); round++) {
        Backend *backend = open_variant(*state, between(&random, 1, 7), round % 2);
        for (int i = 0; i < 18; i++)
            check(backend, op_case_random(directions[i % 3], dtypes[i / 3 % 3], &random));
        backend->ops->close(backend);
    }
}

static void random_winograd_nodes_agree(void **state) {
    Random random = cvy_random_stream(2, cvy_hash(0, *state, strlen(*state)), 0);
    int winograd_cases = 0;
    for (int i = 0; i < rounds(9); i++) {
        Backend *backend = open_variant(*state, between(&random, 1, 7), false);
        OpShape shape = {between(&random, 2, 3),
                         between(&random, 13, 18),
                         between(&random, 13, 18),
                         between(&random, 17, 40),
                         between(&random, 17, 40),
                         3,
                         3,
                         1,
                         between(&random, -1, 2),
                         between(&random, 0, 2)};
        unsigned features = (unsigned)cvy_random_below(&random, WITH_NO_RESULT);
        OpCase test = op_case_make(directions[i % 3], dtypes[i / 3 % 3], shape, features);
        winograd_cases += runs("winograd", backend, test);
        check(backend, test);
        backend->ops->close(backend);
    }
    assert_true(winograd_cases >= 3);
}

static int either(Random *random, int usual, int rare) {
    return between(random, 0, 3) ? usual : rare;
}

/* Gives the shape's window groups, dilations and a second stride, and each stage any activation. */
static OpCase with_window(OpCase test, Window window, Random *random) {
    NodeSpec *spec = &test.spec;
    const bool is_weight_grad = spec->op == OP_CONV_WEIGHT_GRAD, is_backward = spec->op == OP_CONV_DATA_GRAD;
    const TensorSpec input = spec->operands[is_backward ? ROLE_RESULT : ROLE_X];
    const int64_t h =
        (input.h + 2 * window.pad_top - (window.height - 1) * window.dilation_y - 1) / window.stride_y + 1;
    const int64_t w =
        (input.w + 2 * window.pad_left - (window.width - 1) * window.dilation_x - 1) / window.stride_x + 1;
    const Features outputs =
        is_backward ? HAS(X) : HAS(DY) | HAS(RESULT) | HAS(ADDEND) | HAS(GATE) | HAS(BN_INPUT);
    for (int role = 0; role < ROLE_COUNT; role++)
        if (outputs & ROLE_BIT(role) && cvy_spec_has(spec, role)) {
            spec->operands[role].h = h;
            spec->operands[role].w = w;
        }
    spec->attributes.window = window;
    TensorSpec *filter = &spec->operands[is_weight_grad ? ROLE_TARGET : ROLE_WEIGHT];
    filter->c = filter->pixel_stride = filter->c / window.groups;
    const uint8_t kind = (uint8_t)between(random, ACTIVATION_RELU, ACTIVATION_COUNT - 1);
    if (spec->stages.x_activation && window.groups > 1)
        spec->stages.x_activation = kind;
    spec->stages.activation = spec->stages.activation ? kind : 0;
    spec->stages.gate = spec->stages.gate ? kind : 0;
    return test;
}

static void random_grouped_and_dilated_nodes_agree(void **state) {
    static const int widths[][2] = {{1, 1}, {1, 1},   {1, 1}, {1, 2},   {4, 4},
                                    {8, 8}, {16, 16}, {3, 5}, {24, 24}, {8, 32}};
    static const int sides[] = {3, 3, 5, 7, 1, 2};
    Random random = cvy_random_stream(3, cvy_hash(0, *state, strlen(*state)), 0);
    for (int round = 0; round < rounds(6); round++) {
        Backend *backend = open_variant(*state, between(&random, 1, 7), false);
        for (int i = 0; i < 18; i++) {
            const int *width = widths[cvy_random_below(&random, CVY_COUNT_OF(widths))];
            const int side = sides[cvy_random_below(&random, CVY_COUNT_OF(sides))],
                      stride = either(&random, 1, 2);
            Window window = cvy_window(either(&random, side, 3), side, stride, 0, 0);
            window.groups = either(&random, between(&random, 2, 2 + 80 / width[0] / width[1]), 1);
            window.stride_x = either(&random, stride, between(&random, 1, 3));
            window.dilation_y = either(&random, 1, between(&random, 2, 3));
            window.dilation_x = either(&random, window.dilation_y, 1);
            const int down = (window.height - 1) * window.dilation_y, across = (side - 1) * window.dilation_x;
            window.pad_top = window.pad_bottom = either(&random, down / 2, 0);
            window.pad_left = window.pad_right = either(&random, across / 2, 0);
            OpShape shape = {between(&random, 1, 3),
                             down - 2 * window.pad_top + between(&random, 1, 10),
                             across - 2 * window.pad_left + between(&random, 1, either(&random, 16, 70)),
                             window.groups * width[0],
                             window.groups * width[1],
                             window.height,
                             side,
                             stride};
            unsigned features =
                either(&random, i % 3 == 1 ? BACKWARD : FORWARD, between(&random, 0, WITH_NO_RESULT - 1));
            check(backend, with_window(op_case_make(directions[i % 3], dtypes[i / 3 % 3], shape, features),
                                       window, &random));
        }
        backend->ops->close(backend);
    }
}

/* Several bands of an image, and several spans of channels. */
static void blocked_grouped_nodes_agree(void **state) {
    static const struct {
        OpShape shape;
        int groups;
    } cases[] = {{{2, 23, 60, 100, 100, 3, 3, 1, 1, 1}, 100},
                 {{1, 21, 90, 144, 144, 5, 5, 2, 2, 2}, 144},
                 {{1, 19, 70, 120, 120, 3, 3, 2, 1, 1}, 20}};
    Random random = {4};
    for (int i = 0; i < 3 * CVY_COUNT_OF(cases); i++) {
        Backend *backend = open_variant(*state, 1 + i % 2, false);
        OpCase test =
            op_case_make(directions[i % 3], DTYPE_F32, cases[i / 3].shape, i % 3 == 1 ? BACKWARD : FORWARD);
        Window window = test.spec.attributes.window;
        window.groups = cases[i / 3].groups;
        check(backend, with_window(test, window, &random));
        backend->ops->close(backend);
    }
}

/* Each is just large enough to cross a limit of the cache blocking. */
static void blocked_nodes_agree(void **state) {
    static const struct {
        OpShape shape;
        int threads;
    } cases[] = {
        {{1, 2, 4, 1100, 1075, 1, 1, 1, 0, 0}, 1}, /* chunks of depth, and many partial sums */
        {{1, 7, 7, 150, 144, 1, 1, 1, 0, 0}, 64},  /* one image on many threads */
        {{2, 41, 40, 6, 16, 1, 1, 1, 0, 0}, 2},    /* several runs for each thread */
        {{3, 23, 22, 9, 17, 3, 3, 2, 1, 1}, 1},    /* shared filters for each phase */
        {{1, 3, 9, 161, 32, 1, 7, 1, 0, 3}, 2},    /* chunks that end within a tap */
        {{1, 30, 31, 3, 24, 7, 7, 2, 3, 3}, 3},    /* a stem */
        {{1, 9, 10, 11, 16, 7, 7, 2, 3, 3}, 1},    /* whose window does not fit one block */
        {{3, 90, 91, 5, 8, 1, 1, 1, 0, 0}, 2},     /* several copies of the gradient for each thread */
        {{1, 84, 76, 8, 9, 3, 3, 1, 1, 1}, 1},     /* Winograd with shared filters */
        {{1, 12, 16, 131, 70, 3, 3, 1, 1, 1}, 1},  /* and with chunks of them, */
        {{1, 10, 12, 261, 33, 3, 3, 1, 1, 1}, 1},  /* also in bf16 */
        {{3, 20, 22, 41, 97, 3, 3, 1, 1, 1}, 2},   /* spans of shared filters, and chunks of tiles in bf16 */
    };
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        Backend *backend = open_variant(*state, cases[i].threads, false);
        for (int op = 0; op < 3; op++) {
            for (int type = 0; type < 2; type++) {
                unsigned features = directions[op] == OP_CONV_DATA_GRAD ? BACKWARD : i % 2 ? 0 : FORWARD;
                if (type == 0 || strstr(*state, "bf16"))
                    check(backend, op_case_make(directions[op], dtypes[type], cases[i].shape, features));
            }
        }
        backend->ops->close(backend);
    }
}

/* A ReLU's zeros, in layers wide enough to skip them. */
static void sparse_nodes_agree(void **state) {
    static const struct {
        OpShape shape;
        int threads;
    } cases[] = {
        {{2, 10, 11, 70, 275, 1, 1, 1, 0, 0}, 1}, /* a short last slice, and columns beside the panels */
        {{1, 3, 5, 600, 256, 1, 1, 1, 0, 0}, 2},  /* chunks of depth, in the shorter slices */
        {{1, 9, 12, 61, 144, 3, 3, 2, 1, 1}, 1},  /* padding, which makes some chunks sparser than others */
    };
    for (int i = 0; i < 4 * CVY_COUNT_OF(cases); i++) {
        Backend *backend = open_variant(*state, cases[i / 4].threads, false);
        const unsigned features = i % 4 < 2 ? FORWARD : WITH_X_RELU | WITH_ADDEND | WITH_VIEWS | WITH_NAN;
        check(backend, op_case_make(i % 2 ? OP_CONV_WEIGHT_GRAD : OP_CONV, i == 2 ? DTYPE_F16 : DTYPE_F32,
                                    cases[i / 4].shape, features));
        backend->ops->close(backend);
    }
}

/* An infinite weight shows whether the zeros that it meets were multiplied. */
static void zeros_are_skipped_unless_that_is_turned_off(void **state) {
    (void)state;
    enum { PIXELS = 8, CHANNELS = 128 };
    static _Alignas(256) float x[PIXELS * CHANNELS], weights[CHANNELS * CHANNELS], y[PIXELS * CHANNELS];
    static _Alignas(256) float scratch[1 << 16];
    weights[0] = INFINITY;
    for (int off = 0; off < 2; off++) {
        const BackendOps *ops;
        Backend *backend;
        convoy_error err;
        void *kernel, *operands[ROLE_COUNT] = {[ROLE_X] = x, [ROLE_WEIGHT] = weights, [ROLE_RESULT] = y};
        ASSERT_OK(cvy_backend_find("cpu", &ops, &err));
        ASSERT_OK(ops->open(&(BackendConfig){.no_zero_skipping = off}, &backend, &err));
        const bool has_wide_vectors = !strstr(backend->description, "portable");
        NodeSpec spec =
            op_case_make(OP_CONV, DTYPE_F32, (OpShape){1, 1, PIXELS, CHANNELS, CHANNELS, 1, 1, 1, 0, 0}, 0)
                .spec;
        spec.attributes.window.filter_block = 16;
        assert_true(ops->query(backend, &spec).scratch_bytes <= (int64_t)sizeof scratch);
        ASSERT_OK(ops->prepare(backend, &spec, &kernel, &err));
        ASSERT_OK(ops->run(backend, kernel, operands, scratch, &err));
        assert_int_equal(y[0] == 0, has_wide_vectors && !off);
        ops->release(backend, kernel);
        ops->close(backend);
    }
}

static void large_results_are_streamed_correctly(void **state) {
    (void)state;
    Backend *backend = open_variant(NULL, 4, false);
    check(backend,
          op_case_make(OP_CONV, DTYPE_F32, (OpShape){1, 96, 257, 1, 64, 1, 1, 1, 0, 0}, WITH_MOMENTS));
    /* Two threads' columns begin at a cache line, and two within one. */
    check(backend, op_case_make(OP_CONV, DTYPE_BF16, (OpShape){1, 46, 46, 2, 1504, 1, 1, 1, 0, 0}, 0));
    backend->ops->close(backend);
}

static void winograd_stays_within_its_bound_and_can_be_turned_off(void **state) {
    (void)state;
    for (int off = 0; off < 2; off++) {
        Backend *backend = open_variant(NULL, 2, off);
        for (int i = 0; i < 6; i++) {
            OpCase test = op_case_make(directions[i % 3], dtypes[i / 3],
                                       (OpShape){2, 14, 14, 128, 128, 3, 3, 1, 1, 1}, 0);
            assert_int_equal(runs("winograd", backend, test), !off);
            print_message("%s, %s, %s: error %.1e\n", off ? "direct" : "winograd",
                          cvy_dtype_name(dtypes[i / 3]), cvy_op_name(directions[i % 3]),
                          check(backend, test));
        }
        backend->ops->close(backend);
    }
}

static void scratch_stays_small_beside_huge_filters(void **state) {
    (void)state;
    Backend *backend = open_variant(NULL, 64, false);
    for (int i = 0; i < 6; i++) {
        OpCase test =
            op_case_make(directions[i % 3], dtypes[i / 3], (OpShape){1, 7, 7, 8704, 2176, 1, 1, 1, 0, 0}, 0);
        test.spec.attributes.window.filter_block = 16;
        KernelInfo info = backend->ops->query(backend, &test.spec);
        assert_true(info.supported);
        assert_in_range(info.scratch_bytes, 0, 40 << 20);
    }
    backend->ops->close(backend);
}

#define VARIANT_TEST(function, isa) {#function " (" #isa ")", function, NULL, NULL, #isa},
#define VARIANT_TESTS(isa)                                                                                   \
    VARIANT_TEST(random_nodes_agree, isa)                                                                    \
    VARIANT_TEST(random_winograd_nodes_agree, isa)                                                           \
    VARIANT_TEST(blocked_nodes_agree, isa)                                                                   \
    VARIANT_TEST(sparse_nodes_agree, isa)                                                                    \
    VARIANT_TEST(random_grouped_and_dilated_nodes_agree, isa) VARIANT_TEST(blocked_grouped_nodes_agree, isa)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zeros_are_skipped_unless_that_is_turned_off),
        cmocka_unit_test(large_results_are_streamed_correctly),
        cmocka_unit_test(winograd_stays_within_its_bound_and_can_be_turned_off),
        cmocka_unit_test(scratch_stays_small_beside_huge_filters), CVY_FOR_EACH_ISA(VARIANT_TESTS)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
