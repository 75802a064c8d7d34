/* What the parts of the self-test share. */
#pragma once

#include "config/config.h"
#include "convoy/self_test.h"
#include "selftest/op_compare.h"

typedef struct {
    const convoy_options *options;
    const Config *asked;
    const BackendOps *backend;
    BackendConfig config; /* as asked for, on the GPU under test */
    int gpu_count;        /* 0 for the processor */
    const int *gpus;
    const char *part;
    convoy_check_callback *report;
    void *user;
} SelfTest;

void cvy_check_report(const SelfTest *test, convoy_check_outcome outcome, const char *name,
                      const char *format, ...) CVY_PRINTF(4);

const char *cvy_precision_name(Precision precision);
/* False, after reporting the check as skipped, where the device lacks the precision. */
bool cvy_check_precision(const SelfTest *test, Precision precision, const char *name, BackendConfig *config);

/* Reports the first case that differs for each op and kernel, or else that all passed. Convolutions in fp32
 * are allowed `tolerance` where that is more than their own. */
void cvy_check_cases(const SelfTest *test, const char *name, Backend *backend, const BackendConfig *config,
                     const OpCaseList *cases, double tolerance);

void cvy_check_ops(const SelfTest *test);
void cvy_check_training(const SelfTest *test);
void cvy_check_nccl(const SelfTest *test);
void cvy_check_shapes(const SelfTest *test);
