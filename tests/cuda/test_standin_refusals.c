/* A machine that cannot run the job gives one line that names the remedy. */
#include <string.h>

#include "cuda/fixture.h"
#include "selftest/op_cases.h"

static void assert_refused(BackendConfig config, convoy_status status, const char *cause,
                           const char *remedy) {
    convoy_error err;
    BackendProbe probe;
    Backend *backend;
    ASSERT_FAILS(cuda_ops()->probe(&config, &probe, &err), status, cause);
    ASSERT_FAILS(cuda_ops()->open(&config, &backend, &err), status, remedy);
    assert_null(backend);
    assert_null(strchr(err.message, '\n'));
    assert_true(probe.fact_count >= 3);
}

static void a_missing_or_old_driver_is_named(void **state) {
    (void)state;
    standin()->settings.driver_version = 0;
    assert_refused((BackendConfig){0}, CONVOY_ERROR_UNSUPPORTED, "no NVIDIA driver", "`device=cpu`");
    standin()->settings.driver_version = 11040;
    assert_refused((BackendConfig){0}, CONVOY_ERROR_DEVICE, "supports CUDA 11.4", "update the driver");
}

static void an_old_cudnn_is_named_with_the_one_needed(void **state) {
    (void)state;
    standin()->settings.cudnn_version = 90100;
    assert_refused((BackendConfig){0}, CONVOY_ERROR_DEVICE, "cuDNN 9.1 was loaded", "was built with 9.");
}

static void too_few_gpus_are_counted(void **state) {
    (void)state;
    assert_refused((BackendConfig){.gpu = 4}, CONVOY_ERROR_USAGE, "only 4 are visible", "`gpu=0,0`");
    standin()->settings.gpu_count = 0;
    assert_refused((BackendConfig){0}, CONVOY_ERROR_UNSUPPORTED, "shows no GPU", "CUDA_VISIBLE_DEVICES");
}

static void an_unsupported_card_is_named(void **state) {
    (void)state;
    standin()->settings.lacks_kernel_image = true;
    standin()->settings.capability = 70;
    assert_refused((BackendConfig){0}, CONVOY_ERROR_DEVICE, "no code for stand-in sm_70",
                   "CUDA 12, cuDNN 9.10");
    standin()->settings.capability = 52;
    assert_refused((BackendConfig){0}, CONVOY_ERROR_DEVICE, "older than Pascal", "`device=cpu`");
}

static void an_unsupported_precision_is_named(void **state) {
    (void)state;
    standin()->settings.capability = 75;
    assert_refused((BackendConfig){.dtype = DTYPE_BF16}, CONVOY_ERROR_DEVICE, "has no bf16",
                   "`precision=fp16`");
    assert_refused((BackendConfig){.tf32 = true}, CONVOY_ERROR_DEVICE, "has no tf32", "`precision=fp32`");
    Backend *backend = open_cuda((BackendConfig){.dtype = DTYPE_F16});
    backend->ops->close(backend);
}

static void count_warning(void *count, convoy_log_level level, const char *line) {
    *(int *)count += level == CONVOY_LOG_WARNING && strstr(line, "no memory left to time");
}

static void too_little_memory_is_measured(void **state) {
    (void)state;
    convoy_error err;
    int warnings = 0;
    void *memory, *kernel;
    standin()->settings.memory_bytes = 1 << 20;
    Backend *backend = open_cuda((BackendConfig){.logger = {count_warning, &warnings}});
    Device *device = backend->device;
    ASSERT_FAILS(device->allocate(device, MEMORY_DEVICE, 3 << 20, &memory, &err), CONVOY_ERROR_MEMORY,
                 "1.0 MiB free of 1.0 MiB, and 3.0 MiB more is needed; lower `batch`");

    OpCase test = op_case_make(OP_CONV, DTYPE_F16, (OpShape){32, 28, 28, 64, 64, 1, 1, 1}, 0);
    ASSERT_OK(backend->ops->prepare(backend, &test.spec, &kernel, &err));
    assert_int_equal(warnings, 1);
    backend->ops->release(backend, kernel);
    backend->ops->close(backend);
}

int main(void) {
    require_standin();
    const struct CMUnitTest tests[] = {
        CUDA_TEST(a_missing_or_old_driver_is_named),  CUDA_TEST(an_old_cudnn_is_named_with_the_one_needed),
        CUDA_TEST(too_few_gpus_are_counted),          CUDA_TEST(an_unsupported_card_is_named),
        CUDA_TEST(an_unsupported_precision_is_named), CUDA_TEST(too_little_memory_is_measured)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
