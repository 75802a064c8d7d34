/* Single nodes against the reference: the awkward cases, and those of whole networks at full size. */
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "plan/plan.h"
#include "selftest/check.h"
#include "selftest/repeater.h"

static bool opens(const SelfTest *test, const char *name, const BackendConfig *config, Backend **backend) {
    convoy_error problem;
    if (test->backend->open(config, backend, &problem) == CONVOY_OK)
        return true;
    cvy_check_report(test, CONVOY_CHECK_FAILED, name, "%s", problem.message);
    return false;
}

static void check_ops_with(const SelfTest *test, const char *name, const BackendConfig *config,
                           bool convolves) {
    Backend *backend;
    if (!opens(test, name, config, &backend))
        return;
    OpCaseList cases = {0};
    if (!config->tf32)
        op_cases_add_others(&cases, config->dtype);
    if (convolves)
        op_cases_add_convolutions(&cases, config->dtype);
    cvy_check_cases(test, name, backend, config, &cases, 0);
    free(cases.items);
    backend->ops->close(backend);
}

void cvy_check_ops(const SelfTest *test) {
    for (Precision precision = PRECISION_FP32; precision <= PRECISION_FP16; precision++) {
        const char *name = cvy_precision_name(precision);
        BackendConfig config;
        if ((CVY_GIVEN(test->asked, precision) && precision != test->asked->precision) ||
            !cvy_check_precision(test, precision, name, &config))
            continue;
        config.deterministic = true;
        check_ops_with(test, name, &config, true);
        if (!test->gpu_count || config.tf32 || config.plain_kernels == (PLAIN_MAPS | PLAIN_POOLS))
            continue;
        char plain_name[32];
        snprintf(plain_name, sizeof plain_name, "%s, plain kernels", name);
        config.plain_kernels = PLAIN_MAPS | PLAIN_POOLS;
        check_ops_with(test, plain_name, &config, false);
    }
}

typedef struct {
    const char *model;
    int batch;
    Precision precision;
} ShapeJob;

/* A table does not scale with the batch as sums do. The op cases and the training steps check those. */
static OpCase without_table(NodeSpec spec) {
    const Features dropped = cvy_spec_has(&spec, ROLE_TABLE) ? NORM_TABLE : 0;
    for (int role = 0; role < ROLE_COUNT; role++)
        spec.operands[role] = dropped & ROLE_BIT(role) ? (TensorSpec){0} : spec.operands[role];
    return (OpCase){spec};
}

/* The nodes of a training step, each cut down to the images that it will repeat. */
static convoy_status list_nodes(const SelfTest *test, const ShapeJob *job, const Backend *backend,
                                DType dtype, OpCaseList *cases, convoy_error *err) {
    convoy_model *model;
    CVY_TRY(convoy_model_create_named(job->model, test->asked->image_size, 1000, &model, err));
    PlanRequest request = {model,
                           backend,
                           .trains = true,
                           .batch = job->batch,
                           .replicas = 1,
                           .stages = 1,
                           .recompute = RECOMPUTE_NEVER,
                           .dtype = dtype,
                           .mean = {0.5f, 0.5f, 0.5f},
                           .std = {0.25f, 0.25f, 0.25f},
                           .no_fuse = test->asked->no_fuse};
    Plan *plan;
    convoy_status status = cvy_plan_create(&request, &plan, err);
    const SignatureSet *nodes =
        status == CONVOY_OK ? &plan->stations[0].compiled.items[0].program.signatures : NULL;
    for (int64_t i = 0; status == CONVOY_OK && i < nodes->count; i++)
        if (!CVY_PUSH(*cases, without_table(nodes->items[i].spec)))
            status = CVY_OUT_OF_MEMORY(err);
    cvy_plan_destroy(plan);
    convoy_model_destroy(model);
    return status;
}

static void check_job(const SelfTest *test, const ShapeJob *job) {
    char name[160];
    snprintf(name, sizeof name, "%s, batch %d, %s", job->model, job->batch,
             cvy_precision_name(job->precision));
    BackendConfig config;
    Backend *backend;
    if (!cvy_check_precision(test, job->precision, name, &config) || !opens(test, name, &config, &backend))
        return;
    OpCaseList cases = {0};
    convoy_error problem;
    if (list_nodes(test, job, backend, config.dtype, &cases, &problem) == CONVOY_OK) {
        Repeater repeater;
        cvy_repeater_start(&repeater, backend, job->batch, &cases);
        /* Sums of millions of terms lose a few digits of fp32. */
        cvy_check_cases(test, name, &repeater.base, &config, &cases, 1e-3);
    } else {
        cvy_check_report(test, CONVOY_CHECK_FAILED, name, "%s", problem.message);
    }
    free(cases.items);
    backend->ops->close(backend);
}

void cvy_check_shapes(const SelfTest *test) {
    const Config *asked = test->asked;
    BackendConfig in_bf16 = test->config;
    in_bf16.dtype = DTYPE_BF16;
    bool has_bf16 = test->backend->probe(&in_bf16, &(BackendProbe){0}, NULL) == CONVOY_OK;
    ShapeJob jobs[] = {{"resnet50", 256, has_bf16 ? PRECISION_BF16 : PRECISION_FP16},
                       {"amoebanetd-18x416", 1}};
    if (!test->gpu_count)
        jobs[0] = (ShapeJob){"resnet50", 32};
    for (ShapeJob *job = jobs; job < jobs + (CVY_GIVEN(asked, model) || !test->gpu_count ? 1 : 2); job++) {
        job->model = CVY_GIVEN(asked, model) ? asked->model : job->model;
        job->batch = CVY_GIVEN(asked, batch) ? asked->batch : job->batch;
        job->precision = CVY_GIVEN(asked, precision) ? asked->precision : job->precision;
        check_job(test, job);
    }
}
