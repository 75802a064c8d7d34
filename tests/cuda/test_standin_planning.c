/* Real cuDNN finds an engine, within the planned workspace, for every convolution of every model. That does
 * not prove that the engine launches or is fast. */
#include <string.h>

#include "cuda/fixture.h"
#include "plan/plan.h"
#include "selftest/op_cases.h"
#include "support/rig.h"

typedef struct {
    const char *model;
    int batch;
} Workload;

/* The first are tried in every precision and on every generation of GPU, the rest in bf16 on one, as asking
 * cuDNN is slow. The wide AmoebaNets run as pipelines of one-image chunks. */
enum { BENCHMARKS = 11 };
static const Workload workloads[] = {{"resnet50", 256},
                                     {"resnet18", 256},
                                     {"resnet34", 256},
                                     {"resnet101", 256},
                                     {"resnet152", 256},
                                     {"resnet50-v1", 256},
                                     {"resnet20", 128},
                                     {"amoebanetd-18x208", 128},
                                     {"amoebanetd-18x416", 1},
                                     {"amoebanetd-18x544", 1},
                                     {"amoebanetd-72x512", 1},
                                     {"alexnet", 256},
                                     {"vgg16", 64},
                                     {"googlenet", 128},
                                     {"inception_v3", 64},
                                     {"resnext50_32x4d", 128},
                                     {"densenet121", 64},
                                     {"mobilenet_v2", 128},
                                     {"mobilenet_v3_large", 128},
                                     {"efficientnet_b0", 128},
                                     {"efficientnet_v2_s", 32},
                                     {"regnet_y_800mf", 128},
                                     {"convnext_tiny", 128}};

static bool is_convolution(const NodeSpec *spec) {
    return spec->op == OP_CONV || spec->op == OP_CONV_DATA_GRAD || spec->op == OP_CONV_WEIGHT_GRAD;
}

static void prepare_convolution(Backend *backend, const BackendConfig *config, const Workload *workload,
                                const NodeSpec *spec) {
    convoy_error err;
    void *kernel;
    int64_t plans = standin()->plans_made;
    ASSERT_OK(backend->ops->prepare(backend, spec, &kernel, &err));
    backend->ops->release(backend, kernel);
    /* For some small shapes, cuDNN's first choice does without tensor cores in any precision. */
    bool forbids = config->dtype == DTYPE_F32 && !config->tf32;
    bool expects = config->dtype != DTYPE_F32 && workload == workloads;
    if (standin()->plans_made > plans && (standin()->last_plan_used_tensor_cores ? forbids : expects)) {
        char text[200];
        cvy_spec_describe(spec, text, sizeof text);
        fail_msg("%s: tensor cores are %s", text, expects ? "unused" : "used in true fp32");
    }
}

static void prepare_workload(Backend *backend, const BackendConfig *config, const Workload *workload) {
    convoy_error err;
    convoy_model *model = rig_model(workload->model, 0, 1000);
    PlanRequest request = rig_request(model, workload->batch);
    request.backend = backend;
    request.dtype = config->dtype;
    request.recompute = RECOMPUTE_NEVER;
    Plan *plan;
    ASSERT_OK(cvy_plan_create(&request, &plan, &err));
    const SignatureSet *nodes = &plan->stations[0].compiled.items[0].program.signatures;
    bool directions[OP_COUNT] = {0};
    for (int64_t i = 0; i < nodes->count; i++) {
        directions[nodes->items[i].spec.op] = true;
        if (is_convolution(&nodes->items[i].spec))
            prepare_convolution(backend, config, workload, &nodes->items[i].spec);
    }
    assert_true(directions[OP_CONV] && directions[OP_CONV_DATA_GRAD] && directions[OP_CONV_WEIGHT_GRAD]);
    cvy_plan_destroy(plan);
    convoy_model_destroy(model);
}

static void every_convolution_has_an_engine(void **state) {
    static const BackendConfig precisions[] = {{.dtype = DTYPE_F32},
                                               {.dtype = DTYPE_F32, .tf32 = true},
                                               {.dtype = DTYPE_BF16},
                                               {.dtype = DTYPE_F16}};
    standin()->settings.plans_only = true;
    standin()->settings.capability = *(const int *)*state;
    for (int i = 0; i < CVY_COUNT_OF(precisions); i++) {
        /* The strictest rules leave the fewest engines. */
        BackendConfig config = precisions[i];
        config.deterministic = true;
        Backend *backend = open_cuda(config);
        bool tries_all = config.dtype == DTYPE_BF16 && standin()->settings.capability == 90;
        for (int j = 0; j < (tries_all ? CVY_COUNT_OF(workloads) : BENCHMARKS); j++)
            prepare_workload(backend, &config, &workloads[j]);
        backend->ops->close(backend);
    }
}

/* Prepares and runs one large convolution, and gives the duration of the engine that ran. */
static convoy_status run_convolution(Backend *backend, unsigned features, int *duration, convoy_error *err) {
    OpCase test = op_case_make(OP_CONV, DTYPE_BF16, (OpShape){32, 28, 28, 128, 128, 3, 3, 1, 1, 1}, features);
    void *kernel, *operands[ROLE_COUNT];
    char *memory;
    const int64_t part_bytes = 1 << 27;
    CVY_TRY(backend->ops->prepare(backend, &test.spec, &kernel, err));
    CVY_TRY(backend->device->allocate(backend->device, MEMORY_DEVICE, (ROLE_COUNT + 1) * part_bytes,
                                      (void **)&memory, err));
    for (int role = 0; role < ROLE_COUNT; role++)
        operands[role] = memory + (role + 1) * part_bytes;
    CVY_TRY(backend->ops->run(backend, kernel, operands, memory, err));
    *duration = standin()->last_plan_duration;
    backend->device->release(backend->device, MEMORY_DEVICE, memory, 0);
    backend->ops->release(backend, kernel);
    return CONVOY_OK;
}

static void the_fastest_engine_is_taken_and_remembered(void **state) {
    (void)state;
    convoy_error err;
    int first = 0, fastest = 0, again = 0;
    standin()->settings.plans_only = true;
    Backend *untimed = open_cuda((BackendConfig){.deterministic = true}),
            *timed = open_cuda((BackendConfig){0});
    ASSERT_OK(run_convolution(untimed, 0, &first, &err));
    ASSERT_OK(run_convolution(timed, 0, &fastest, &err));
    assert_true(fastest < first);
    assert_int_equal(fastest, standin()->shortest_plan_duration);

    int64_t plans = standin()->plans_made;
    ASSERT_OK(run_convolution(timed, WITH_MOMENTS, &again, &err));
    assert_int_equal(standin()->plans_made, plans);
    assert_int_equal(again, fastest);
    untimed->ops->close(untimed);
    timed->ops->close(timed);
}

static void engines_that_do_not_run_are_passed_over(void **state) {
    (void)state;
    convoy_error err;
    int duration;
    standin()->settings.plans_only = true;
    Backend *backend = open_cuda((BackendConfig){.deterministic = true});
    standin()->settings.refusing_engines = 1000;
    ASSERT_FAILS(run_convolution(backend, 0, &duration, &err), CONVOY_ERROR_DEVICE, "cuDNN has no engine");
    standin()->settings.refusing_engines = 1;
    ASSERT_OK(run_convolution(backend, 0, &duration, &err));
    backend->ops->close(backend);
}

#define ON_SM(capability)                                                                                    \
    {                                                                                                        \
        "every convolution has an engine on sm_" #capability, every_convolution_has_an_engine, NULL,         \
            check_and_reset_standin, &(int) {                                                                \
            capability                                                                                       \
        }                                                                                                    \
    }

int main(void) {
    require_standin();
    const struct CMUnitTest tests[] = {CUDA_TEST(the_fastest_engine_is_taken_and_remembered),
                                       CUDA_TEST(engines_that_do_not_run_are_passed_over), ON_SM(80),
                                       ON_SM(90), ON_SM(100)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
