/* Whole training steps, with graphs, replicas and stages, give the reference's weights. */
#include "cuda/training.h"

static const int one_gpu[] = {0, 0, 0, 0}, own_gpus[] = {0, 1, 2, 3};

/* Of the weights' change, which is itself about a thousandth of the weights. */
static const double fp32_bound = 1e-3;

static void assert_trains(PlanRequest request, const int *gpus, double bound) {
    int workers = request.replicas * request.stages;
    bool uses_nccl = gpus == own_gpus && workers > 1;
    if (uses_nccl && count_gpus_or_skip() < workers)
        skip();
    double distance = distance_from_reference(request, gpus, uses_nccl ? "nccl" : "threads", 1);
    print_message("%s, %s, %d replicas of %d stages, strategy %d: %.1e\n", convoy_model_name(request.model),
                  cvy_dtype_name(request.dtype ? request.dtype : DTYPE_F32), request.replicas, request.stages,
                  request.strategy, distance);
    assert_true(distance < bound);
    if (USES_STANDIN) {
        assert_int_equal(standin()->graph_launches > 0, !request.no_fuse);
        assert_int_equal(standin()->nccl_operations > 0, uses_nccl);
        standin()->graph_launches = standin()->nccl_operations = 0;
        standin()->settings.descends = !standin()->settings.descends;
    }
}

static void a_resnet_trains_on_two_replicas(void **state) {
    convoy_model *model = rig_model("resnet20", 12, 10);
    PlanRequest request = rig_request(model, 2);
    request.replicas = 2;
    request.optimizer.clip_norm = 1;
    assert_trains(request, *state, fp32_bound);
    convoy_model_destroy(model);
}

static void an_amoebanet_trains_in_two_stages(void **state) {
    convoy_model *model = rig_model("amoebanetd-3x32", 64, 10);
    PlanRequest request = rig_request(model, 4);
    request.stages = request.chunks = 2;
    request.recompute = RECOMPUTE_ALWAYS;
    request.optimizer.clip_norm = 1;
    assert_trains(request, *state, fp32_bound);
    convoy_model_destroy(model);
}

static void every_strategy_trains(void **state) {
    convoy_model *model = small_model();
    PlanRequest request = rig_request(model, 4);
    request.replicas = request.chunks = 2;
    request.bucket_bytes = 1024;
    for (request.stages = 1; request.stages <= 2; request.stages++) {
        request.schedule = request.stages == 1 ? SCHEDULE_GPIPE : SCHEDULE_1F1B;
        for (request.strategy = UPDATE_REPLICATED; request.strategy <= UPDATE_SHARDED; request.strategy++)
            assert_trains(request, *state, fp32_bound);
        PlanRequest on_host = request;
        on_host.strategy = UPDATE_PARAMETER_SERVER;
        on_host.host_parameters = true;
        assert_trains(on_host, *state, fp32_bound);
    }
    convoy_model_destroy(model);
}

static void split_and_interleaved_schedules_train(void **state) {
    convoy_model *model = rig_model("resnet20", 8, 10);
    PlanRequest request = rig_request(model, 4);
    request.stages = request.chunks = 2;
    request.optimizer.clip_norm = 1;
    for (int i = 0; i < 3; i++) {
        request.schedule = SCHEDULE_ZERO_BUBBLE + i;
        request.recompute = i ? RECOMPUTE_EXCEPT_LAST : RECOMPUTE_NEVER;
        request.scope = SCOPE_LAYER + i;
        assert_trains(request, *state, fp32_bound);
    }
    convoy_model_destroy(model);
}

static void batch_norm_is_synchronized(void **state) {
    convoy_model *model = small_model();
    PlanRequest request = rig_request(model, 4);
    request.replicas = request.stages = request.chunks = 2;
    request.sync_bn = true;
    assert_trains(request, *state, fp32_bound);
    convoy_model_destroy(model);
}

static void training_without_fusion_uses_no_graph(void **state) {
    (void)state;
    convoy_model *model = small_model();
    PlanRequest request = rig_request(model, 3);
    request.no_fuse = true;
    assert_trains(request, one_gpu, fp32_bound);
    convoy_model_destroy(model);
}

/* The two back ends round at different places, and a rounding can move a ReLU's gate or a pool's maximum. So
 * the bound is twice the error that the precision itself brings to the reference. */
static void sixteen_bit_training_is_as_close_as_the_reference(void **state) {
    (void)state;
    convoy_error err;
    convoy_model *model = small_model();
    PlanRequest exact = rig_request(model, 16), rounded = exact;
    exact.evaluates = rounded.evaluates = true;
    for (rounded.dtype = DTYPE_F16; rounded.dtype >= DTYPE_BF16; rounded.dtype--) {
        BackendProbe probe;
        if (cuda_ops()->probe(&(BackendConfig){.dtype = rounded.dtype}, &probe, &err) != CONVOY_OK)
            skip();
        double noise =
            distance_after_training(rig_create("reference", rounded), rig_create("reference", exact), 1);
        assert_true(noise < 0.1);
        assert_trains(rounded, one_gpu, 2 * noise);
    }
    convoy_model_destroy(model);
}

static void filters_cast_once_a_step_change_no_bit_and_save_launches(void **state) {
    (void)state;
    convoy_model *model = small_model();
    PlanRequest request = rig_request(model, 4);
    request.dtype = DTYPE_F16;
    request.chunks = 2;
    request.recompute = RECOMPUTE_NEVER;
    request.evaluates = true;
    Rig once = rig_create_on_gpus(one_gpu, request);
    request.memory_limit_bytes = cvy_stage_bytes(once.plan->reports) - 1;
    Rig each = rig_create_on_gpus(one_gpu, request);
    assert_true(once.plan->setup.request.casts_filters_once && !each.plan->setup.request.casts_filters_once);
    assert_true(once.plan->reports->launches < each.plan->reports->launches);
    assert_true(distance_after_training(once, each, 1) == 0);
    convoy_model_destroy(model);
}

#define ON(gpus, function)                                                                                   \
    { #function " on " #gpus, function, NULL, check_and_reset_standin, (void *)(gpus) }

int main(void) {
    count_gpus_or_skip();
    const struct CMUnitTest tests[] = {CUDA_TEST(training_without_fusion_uses_no_graph),
                                       CUDA_TEST(sixteen_bit_training_is_as_close_as_the_reference),
                                       CUDA_TEST(filters_cast_once_a_step_change_no_bit_and_save_launches),
                                       ON(one_gpu, every_strategy_trains),
                                       ON(one_gpu, a_resnet_trains_on_two_replicas),
                                       ON(one_gpu, an_amoebanet_trains_in_two_stages),
                                       ON(own_gpus, every_strategy_trains),
                                       ON(own_gpus, split_and_interleaved_schedules_train),
                                       ON(own_gpus, batch_norm_is_synchronized),
                                       ON(own_gpus, a_resnet_trains_on_two_replicas),
                                       ON(own_gpus, an_amoebanet_trains_in_two_stages)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
