/* What saves memory traffic on a GPU gives the same results, and moves the bytes that the plan counts. */
#include <dlfcn.h>

#include "cuda/training.h"
#include "support/op_check.h"

#ifndef CVY_DRIVER_STUB
#define CVY_DRIVER_STUB "libcuda.so.1"
#endif

enum { SIDE = 32, IMAGES = 16, CHANNELS = 8 };

static convoy_tensor normed_conv(convoy_model *model, char name, convoy_tensor x, int side, int stride) {
    x = convoy_model_conv(model, (char[]){'c', name, 0}, x, CHANNELS,
                          convoy_window_centered(side, side, stride));
    return convoy_model_batch_norm(model, (char[]){'n', name, 0}, x);
}

/* A stem, and residual blocks with and without a convolution in the shortcut. */
static convoy_model *residual_model(int size, bool pools) {
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("residual", size, &model, &err));
    convoy_tensor x = convoy_model_relu(model, normed_conv(model, 's', convoy_model_input(model), 3, 2));
    if (pools)
        x = convoy_model_max_pool(model, x, convoy_window_centered(3, 3, 2));
    for (char block = 0; block < 3; block++) {
        convoy_tensor y = convoy_model_relu(model, normed_conv(model, (char)('a' + block), x, 1, 1));
        y = normed_conv(model, (char)('k' + block), y, 3, 1);
        x = convoy_model_relu(model,
                              convoy_model_add(model, y, block == 0 ? normed_conv(model, 'd', x, 1, 1) : x));
    }
    ASSERT_OK(convoy_model_finish(
        model, convoy_model_linear(model, "fc", convoy_model_global_avg_pool(model, x), 4), &err));
    return model;
}

static Rig rig_on_gpu(PlanRequest request, bool no_fused_engines) {
    const BackendConfig settings = {.no_fused_engines = no_fused_engines, .least_fused_bytes = 1};
    return rig_create_with("cuda", settings, (const int[]){0}, request);
}

/* The emulator does not see weights, tables and partial sums, which are few beside these maps. It would see
 * overlapping reads, which the plan leaves to the cache: a pool's, and those of the mean's gradient. */
static void the_plan_counts_the_launches_and_bytes_of_a_step(void **state) {
    (void)state;
    convoy_model *model = residual_model(2 * SIDE, false);
    PlanRequest request = rig_request(model, IMAGES);
    request.dtype = DTYPE_BF16;
    request.recompute = RECOMPUTE_NEVER;
    for (int unfused = 0; unfused < 2; unfused++) {
        Rig rig = rig_on_gpu(request, unfused);
        rig_feed(&rig, 1);
        const Standin before = *standin();
        rig_step(&rig, 1e-3f);
        const StageReport *planned = rig.plan->reports;
        const int64_t reread_bytes = IMAGES * SIDE * SIDE * CHANNELS * 2;
        double seen = (double)(standin()->accessed_bytes - before.accessed_bytes - reread_bytes) /
                      (double)planned->traffic_bytes;
        print_message("%lld launches; the emulator saw %.1f%% of %lld bytes\n", (long long)planned->launches,
                      100 * seen, (long long)planned->traffic_bytes);
        assert_int_equal(standin()->fused_launches - before.fused_launches, unfused ? 0 : 8 + 6);
        assert_int_equal(standin()->launches - before.launches, planned->launches);
        assert_true(seen > 0.98 && seen <= 1);
        rig_destroy(&rig);
    }
    convoy_model_destroy(model);
}

/* As elsewhere, the bound is twice the error that the precision itself brings to the reference. */
static void training_is_as_close_as_the_unfused_reference(void **state) {
    (void)state;
    convoy_model *model = residual_model(16, true);
    PlanRequest exact = rig_request(model, 8);
    exact.evaluates = exact.no_fuse = true;
    PlanRequest rounded = exact;
    rounded.dtype = DTYPE_F16;
    const double noise =
        distance_after_training(rig_create("reference", rounded), rig_create("reference", exact), 1);
    rounded.no_fuse = false;
    for (int unfused = 0; unfused < 2; unfused++) {
        const double distance =
            distance_after_training(rig_on_gpu(rounded, unfused), rig_create("reference", exact), 1);
        print_message("distance %.2g, beside %.2g\n", distance, noise);
        assert_true(noise < 0.1 && distance < 2 * noise);
    }
    assert_true(standin()->fused_launches > 0);
    convoy_model_destroy(model);
}

static void resnet50_moves_at_most_74_gb_in_600_launches(void **state) {
    (void)state;
    convoy_error err;
    Plan *plan;
    convoy_model *model = rig_model("resnet50", 0, 1000);
    Backend *backend = open_cuda((BackendConfig){.dtype = DTYPE_BF16});
    PlanRequest request = rig_request(model, 256);
    request.backend = backend;
    request.dtype = DTYPE_BF16;
    request.casts_filters_once = true;
    ASSERT_OK(cvy_plan_create(&request, &plan, &err));
    assert_in_range(plan->reports->traffic_bytes, 1, 74e9);
    assert_in_range(plan->reports->launches, 1, 600);

    /* cuDNN lists the engines that it would compile only where it finds a driver, for which the stub serves.
     */
    standin()->settings.plans_only = true;
    const bool has_driver = dlopen(CVY_DRIVER_STUB, RTLD_NOW | RTLD_GLOBAL);
    const SignatureSet *nodes = &plan->stations[0].compiled.items[0].program.signatures;
    for (int64_t i = 0; i < nodes->count; i++) {
        void *kernel;
        ASSERT_OK(backend->ops->prepare(backend, &nodes->items[i].spec, &kernel, &err));
        backend->ops->release(backend, kernel);
    }
    assert_true(standin()->fused_graphs > 60);
    assert_int_equal(standin()->fused_graphs_with_engines, has_driver ? standin()->fused_graphs : 0);
    cvy_plan_destroy(plan);
    backend->ops->close(backend);
    convoy_model_destroy(model);
    if (!has_driver)
        skip();
}

static void add_fusable_cases(OpCaseList *list, DType dtype) {
    const OpShape shape = {2, 7, 6, 16, 24, 3, 3, 1, 1, 1};
    static const unsigned gradients[] = {0, WITH_GATE_COEF, WITH_ADDEND | WITH_IN_PLACE,
                                         WITH_ADDEND | WITH_GATE, WITH_ADDEND | WITH_GATE | WITH_IN_PLACE};
    op_cases_add(list, op_case_make(OP_CONV, dtype, shape, WITH_MOMENTS));
    op_cases_add(list, op_case_make(OP_CONV, dtype, (OpShape){2, 13, 10, 3, 8, 7, 7, 2, 3, 3}, WITH_MOMENTS));
    for (int i = 0; i < CVY_COUNT_OF(gradients); i++)
        op_cases_add(list, op_case_make(OP_CONV_DATA_GRAD, dtype, shape, gradients[i] | WITH_GRAD_SUMS));
    NodeSpec *by_bits = &list->items[list->count - 1].spec;
    by_bits->operands[ROLE_GATE] = (TensorSpec){0};
    by_bits->operands[ROLE_GATE_BITS] = (TensorSpec){DTYPE_U8, 64, 2, 7, 6, 2, 2};
    OpCase ungated = op_case_make(OP_CONV_DATA_GRAD, dtype, shape, WITH_GATE_COEF | WITH_GRAD_SUMS);
    ungated.spec.stages.stores_ungated = ungated.spec.stages.gate_is_bn_input = true;
    op_cases_add(list, ungated);
}

static void count_warning(void *count, convoy_log_level level, const char *line) {
    *(int *)count += level == CONVOY_LOG_WARNING && strstr(line, "gives other results");
}

static void a_fused_engine_is_taken_only_where_it_wins_and_agrees(void **state) {
    (void)state;
    for (FusedEngines engines = FUSED_WIN; engines <= FUSED_ARE_REFUSED; engines++) {
        const DType dtype = engines % 2 ? DTYPE_F16 : DTYPE_BF16;
        standin()->settings.fused_engines = engines;
        int warnings = 0;
        Backend *backend = open_cuda(
            (BackendConfig){.dtype = dtype, .least_fused_bytes = 1, .logger = {count_warning, &warnings}});
        OpCaseList list = {0};
        add_fusable_cases(&list, dtype);
        assert_int_equal(op_cases_check(backend, &list, 0), list.count);
        assert_int_equal(warnings > 0, engines >= FUSED_SUM_WRONGLY && engines <= FUSED_PASS_ZEROS);
        const int64_t graphs_tried = standin()->fused_graphs;
        for (int64_t i = 0; i < list.count; i++) {
            convoy_error err;
            void *kernel;
            bool is_fused = false;
            list.items[i].spec.attributes.window.filter_block = 1;
            ASSERT_OK(backend->ops->prepare(backend, &list.items[i].spec, &kernel, &err));
            const LaunchTime *launch;
            for (int index = 0; (launch = backend->ops->launch_time(backend, kernel, index)); index++)
                is_fused |= strcmp(launch->kernel, "cudnn-fused") == 0;
            const Features gate = cvy_spec_features(&list.items[i].spec) & (HAS(GATE) | HAS(GATE_COEF));
            assert_int_equal(is_fused,
                             engines == FUSED_WIN || (engines == FUSED_PASS_ZEROS && gate != HAS(GATE)));
            backend->ops->release(backend, kernel);
        }
        assert_int_equal(standin()->fused_graphs, graphs_tried); /* nothing is compiled twice */
        free(list.items);
        backend->ops->close(backend);
    }
}

static void a_fused_engine_that_crashes_names_its_switch(void **state) {
    (void)state;
    convoy_error err;
    void *kernel;
    standin()->settings.fused_engines = FUSED_CRASH;
    Backend *backend = open_cuda((BackendConfig){.dtype = DTYPE_BF16, .least_fused_bytes = 1});
    OpCase one = op_case_make(OP_CONV, DTYPE_BF16, (OpShape){2, 4, 4, 8, 8, 1, 1, 1}, WITH_MOMENTS);
    one.spec.attributes.window.filter_block = 1;
    assert_int_equal(backend->ops->prepare(backend, &one.spec, &kernel, &err), CONVOY_ERROR_DEVICE);
    assert_non_null(strstr(err.message, "give `no-fused-engines`"));
    backend->ops->close(backend);
}

int main(void) {
    require_standin();
    const struct CMUnitTest tests[] = {CUDA_TEST(resnet50_moves_at_most_74_gb_in_600_launches),
                                       CUDA_TEST(the_plan_counts_the_launches_and_bytes_of_a_step),
                                       CUDA_TEST(training_is_as_close_as_the_unfused_reference),
                                       CUDA_TEST(a_fused_engine_is_taken_only_where_it_wins_and_agrees),
                                       CUDA_TEST(a_fused_engine_that_crashes_names_its_switch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
