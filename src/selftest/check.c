#include "selftest/check.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job/device_choice.h"

void cvy_check_report(const SelfTest *test, convoy_check_outcome outcome, const char *name,
                      const char *format, ...) {
    char device[32], detail[1200];
    snprintf(device, sizeof device, test->gpu_count ? "%s:%d" : "%s", test->backend->name, test->config.gpu);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    test->report(test->user, &(convoy_check){outcome, device, test->part, name, detail});
}

const char *cvy_precision_name(Precision precision) {
    return (const char *const[]){"fp32", "tf32", "bf16", "fp16"}[precision];
}

bool cvy_check_precision(const SelfTest *test, Precision precision, const char *name, BackendConfig *config) {
    Config asked = *test->asked;
    asked.precision = precision;
    BackendConfig typed = cvy_backend_config(&asked);
    *config = test->config;
    config->dtype = typed.dtype;
    config->tf32 = typed.tf32;
    if (config->tf32 && !test->gpu_count)
        return false; /* no processor has it */
    BackendProbe probe = {0};
    convoy_error problem;
    if (test->backend->probe(config, &probe, &problem) == CONVOY_OK)
        return true;
    cvy_check_report(test, CONVOY_CHECK_SKIPPED, name, "%s", problem.message);
    return false;
}

/* Winograd and FFT keep about a digit less than direct sums, and tf32 keeps 10 bits of each factor. */
static double convolution_tolerance(const Backend *backend, const BackendConfig *config, const OpCase *test) {
    const char *kernel = backend->ops->query(backend, &test->spec).kernel;
    if (kernel && strcmp(kernel, "winograd-bf16") == 0)
        return 0x1p-5;
    return config->tf32 ? 0x1p-7 : 1e-4;
}

void cvy_check_cases(const SelfTest *test, const char *name, Backend *backend, const BackendConfig *config,
                     const OpCaseList *cases, double tolerance) {
    const char *failed_kernels[OP_KERNEL_COUNT] = {0};
    int ran = 0, failed = 0;
    double worst = 0;
    for (const OpCase *one = cases->items; one < cases->items + cases->count; one++) {
        bool convolves = one->spec.op >= OP_CONV && one->spec.op <= OP_CONV_WEIGHT_GRAD;
        OpReport report = op_case_compare(
            backend, one, fmax(tolerance, convolves ? convolution_tolerance(backend, config, one) : 0));
        ran += report.verdict != OP_DECLINED;
        worst = fmax(worst, report.error);
        if (report.verdict == OP_AGREES || (report.verdict == OP_DECLINED && !op_case_is_required(one)))
            continue;
        const char *kernel = report.kernel ? report.kernel : "", **last = &failed_kernels[one->spec.op];
        if (!*last || strcmp(*last, kernel) != 0)
            cvy_check_report(test, CONVOY_CHECK_FAILED, name, "%s", report.message);
        *last = kernel;
        /* A fault that leaves a GPU unusable fails every later case too. */
        if (++failed == 20)
            break;
    }
    if (!failed)
        cvy_check_report(test, ran ? CONVOY_CHECK_PASSED : CONVOY_CHECK_SKIPPED, name,
                         "%d nodes, largest error %.1e", ran, worst);
}
