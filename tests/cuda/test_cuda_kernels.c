/* Every op equals the reference. On the stand-ins, the kernels run in both thread orders. */
#include <string.h>

#include "backend/cuda/kernels/tuned.h"
#include "backend/cuda/lower/lower.h"
#include "cuda/fixture.h"
#include "support/op_check.h"

static Backend *open_or_skip(DType dtype, bool tf32) {
    convoy_error err;
    Backend *backend;
    convoy_status status = cuda_ops()->open(
        &(BackendConfig){.dtype = dtype, .tf32 = tf32, .deterministic = true}, &backend, &err);
    if (!USES_STANDIN && status != CONVOY_OK && (tf32 || dtype == DTYPE_BF16)) {
        print_message("%s\n", err.message);
        skip();
    }
    ASSERT_OK(status);
    return backend;
}

static void check_all(Backend *backend, OpCaseList *list, double tolerance) {
    for (int descends = 0; descends <= USES_STANDIN; descends++) {
        if (USES_STANDIN)
            standin()->settings.descends = descends;
        assert_true(op_cases_check(backend, list, tolerance) > list->count / 2);
    }
    free(list->items);
    backend->ops->close(backend);
}

static void add_random_cases(OpCaseList *list, DType dtype, OpId first, OpId last, int count) {
    Random random = cvy_random_stream(5, dtype, first);
    for (OpId op = first; op <= last; op++)
        for (int i = 0; i < count; i++)
            assert_true(CVY_PUSH(*list, op_case_random(op, dtype, &random)));
}

static void own_kernels_agree(void **state) {
    DType dtype = *(const DType *)*state;
    Backend *backend = open_or_skip(dtype, false);
    OpCaseList list = {0};
    op_cases_add_others(&list, dtype);
    add_random_cases(&list, dtype, OP_MAP, OP_MAP, 20);
    add_random_cases(&list, dtype, OP_MAX_POOL, OP_AVG_POOL_GRAD, 5);
    /* More blocks than the second launch of a sum has rows; several blocks of channels; a flat range. */
    static const OpShape shapes[] = {{3, 31, 31, 100}, {1, 3, 3, 301}, {1, 1, 1, 2052}};
    for (int i = 0; i < CVY_COUNT_OF(shapes); i++) {
        assert_true(CVY_PUSH(list, op_case_make(OP_MAP, dtype, shapes[i], WITH_MOMENTS | WITH_NO_RESULT)));
        assert_true(
            CVY_PUSH(list, op_case_make(OP_MAP, dtype, shapes[i],
                                        WITH_ADDEND | WITH_IN_PLACE | WITH_GATE_COEF | WITH_GRAD_SUMS)));
    }
    check_all(backend, &list, 0);
}

static void convolutions_agree(void **state) {
    DType dtype = *(const DType *)*state;
    Backend *backend = open_or_skip(dtype, false);
    OpCaseList list = {0};
    op_cases_add_convolutions(&list, dtype);
    add_random_cases(&list, dtype, OP_CONV, OP_CONV_WEIGHT_GRAD, 8);
    /* Real fp32 engines include Winograd and FFT, which keep about a digit less than direct sums. */
    check_all(backend, &list, USES_STANDIN ? 0 : 1e-4);
}

static void tf32_convolutions_agree(void **state) {
    (void)state;
    Backend *backend = open_or_skip(DTYPE_F32, true);
    OpCaseList list = {0};
    Random random = cvy_random_stream(6, 0, 0);
    for (int i = 0; i < 30; i++)
        assert_true(CVY_PUSH(list, op_case_random(OP_CONV + i % 3, DTYPE_F32, &random)));
    /* A real GPU keeps 10 bits of each factor. The stand-in keeps all, and so tests only the padding. */
    check_all(backend, &list, USES_STANDIN ? 0 : 0x1p-7);
}

typedef struct {
    const char *name;
    Features pattern;
    bool is_reached;
} TunedRow;

static void note_launch(void *rows, const Launch *launch) {
    for (TunedRow *row = rows; row->name; row++)
        row->is_reached |= row->pattern == launch->pattern && strcmp(row->name, launch->name) == 0;
}

#define TUNED_ROW(name, anchor, pattern) {name "-tuned", pattern},

static void the_cases_reach_every_tuned_kernel(void **state) {
    (void)state;
    TunedRow rows[] = {TUNED_KERNELS(TUNED_ROW, TUNED_ROW){NULL}};
    OpCaseList list = {0};
    op_cases_add_others(&list, DTYPE_BF16);
    for (int64_t i = 0; i < list.count; i++)
        cvy_cuda_lower(&list.items[i].spec, &(BackendConfig){0}, note_launch, rows);
    for (const TunedRow *row = rows; row->name; row++)
        if (!row->is_reached)
            fail_msg("no case runs row %d, %s", (int)(row - rows), row->name);
    free(list.items);
}

/* So long that each thread loops, and starting off a vector's alignment. */
static void buffers_are_summed_in_place(void **state) {
    (void)state;
    enum { SOURCES = 3, COUNT = 17400001, ALL_BYTES = SOURCES * COUNT * 2 };
    convoy_error err;
    Backend *backend = open_or_skip(DTYPE_F32, false);
    Device *device = backend->device;
    uint16_t *on_gpu, *values = malloc(ALL_BYTES), digits[32];
    assert_non_null(values);
    for (int i = 0; i < CVY_COUNT_OF(digits); i++)
        digits[i] = cvy_bf16_from_float((float)i);
    for (int64_t i = 0; i < SOURCES * COUNT; i++)
        values[i] = digits[i % 7];
    ASSERT_OK(device->allocate(device, MEMORY_DEVICE, ALL_BYTES, (void **)&on_gpu, &err));
    ASSERT_OK(device->copy(device, LANE_COPY, on_gpu, values, ALL_BYTES, &err));
    ASSERT_OK(device->order(device, LANE_COPY, LANE_COMM, &err));
    const void *sources[SOURCES] = {on_gpu, on_gpu + COUNT, on_gpu + 2 * COUNT};
    ASSERT_OK(device->sum(device, LANE_COMM, on_gpu + COUNT, sources, SOURCES, COUNT, DTYPE_BF16, &err));
    ASSERT_OK(device->copy(device, LANE_COMM, values, on_gpu, ALL_BYTES, &err));
    ASSERT_OK(device->synchronize(device, LANE_COMM, &err));
    for (int64_t i = 0; i < SOURCES * COUNT; i++)
        if (values[i] != digits[i / COUNT == 1 ? (i - COUNT) % 7 + i % 7 + (i + COUNT) % 7 : i % 7])
            fail_msg("element %lld is wrong", (long long)i);
    device->release(device, MEMORY_DEVICE, on_gpu, ALL_BYTES);
    free(values);
    backend->ops->close(backend);
}

#define IN_TYPE(function, type)                                                                              \
    {                                                                                                        \
#function " " #type, function, NULL, check_and_reset_standin, &(DType) {                             \
            DTYPE_##type                                                                                     \
        }                                                                                                    \
    }

int main(void) {
    count_gpus_or_skip();
    const struct CMUnitTest tests[] = {IN_TYPE(own_kernels_agree, F32),
                                       IN_TYPE(own_kernels_agree, BF16),
                                       IN_TYPE(own_kernels_agree, F16),
                                       IN_TYPE(convolutions_agree, F32),
                                       IN_TYPE(convolutions_agree, BF16),
                                       IN_TYPE(convolutions_agree, F16),
                                       CUDA_TEST(tf32_convolutions_agree),
                                       CUDA_TEST(buffers_are_summed_in_place),
                                       CUDA_TEST(the_cases_reach_every_tuned_kernel)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
