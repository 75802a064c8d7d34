/* What only large jobs meet: very many launches, very large tensors, and copies between GPUs. */
#include "cuda/training.h"
#include "support/op_check.h"

static void a_pipeline_of_many_chunks_replays_a_few_small_graphs(void **state) {
    (void)state;
    standin()->settings.plans_only = true;
    convoy_model *model = rig_model("amoebanetd-6x32", 64, 10);
    PlanRequest request = rig_request(model, 128);
    request.stages = 2;
    request.chunks = 64;
    request.recompute = RECOMPUTE_ALWAYS;
    Rig rig = rig_create_on_gpus((const int[]){0, 0}, request);
    rig_step(&rig, 0);
    int64_t before = standin()->launches;
    rig_step(&rig, 0);
    int64_t step = standin()->launches - before, captured = standin()->captured_launches;
    print_message("%lld launches a step, %lld captured\n", (long long)step, (long long)captured);
    assert_true(step > 100000 && captured > 0 && captured < step / 3);
    assert_true(standin()->largest_graph <= 1024);
    rig_step(&rig, 0);
    assert_int_equal(standin()->captured_launches, captured);
    assert_int_equal(standin()->launches - before, 2 * step);
    rig_destroy(&rig);
    convoy_model_destroy(model);
}

static void shared_graphs_train_as_the_reference_does(void **state) {
    (void)state;
    convoy_model *model = small_model();
    PlanRequest request = rig_request(model, 640);
    request.stages = 2;
    request.chunks = request.batch;
    assert_true(distance_from_reference(request, (const int[]){0, 1}, "nccl", 1) < 1e-3);
    print_message("%lld graph launches, the largest of %lld nodes\n", (long long)standin()->graph_launches,
                  (long long)standin()->largest_graph);
    assert_true(standin()->graph_launches > 2 * request.chunks && standin()->largest_graph <= 1024);
    convoy_model_destroy(model);
}

static void gradient_buckets_are_reduced_inside_the_graph_of_a_step(void **state) {
    (void)state;
    convoy_model *model = small_model();
    int64_t operations[2];
    for (int has_buckets = 0; has_buckets < 2; has_buckets++) {
        PlanRequest request = rig_request(model, 2);
        request.replicas = 2;
        request.strategy = UPDATE_HOROVOD;
        request.bucket_bytes = has_buckets ? 1024 : 1 << 20;
        Rig rig = rig_create_on_gpus((const int[]){0, 1}, request);
        rig_step(&rig, 0);
        const Standin before = *standin();
        rig_step(&rig, 0);
        assert_int_equal(standin()->graph_launches - before.graph_launches, request.replicas);
        operations[has_buckets] = standin()->nccl_operations - before.nccl_operations;
        rig_destroy(&rig);
    }
    assert_true(operations[1] > operations[0]);
    convoy_model_destroy(model);
}

static void a_large_weight_gradient_is_summed_over_parts_of_the_batch(void **state) {
    (void)state;
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++) {
        Backend *backend = open_cuda((BackendConfig){.deterministic = true, .most_elements = 2 * 5 * 5 * 16});
        OpCaseList list = {0};
        for (int c = 3; c <= 16; c += 13)
            assert_true(CVY_PUSH(
                list, op_case_make(OP_CONV_WEIGHT_GRAD, dtype, (OpShape){5, 5, 5, c, 16, 3, 3, 1, 1, 1}, 0)));
        assert_int_equal(backend->ops->query(backend, &list.items[1].spec).launches,
                         dtype == DTYPE_F32 ? 3 : 6);
        assert_int_equal(op_cases_check(backend, &list, 0), 2);
        free(list.items);
        backend->ops->close(backend);
    }
}

static void engines_are_not_timed_on_zeros(void **state) {
    (void)state;
    convoy_error err;
    void *kernel;
    Backend *backend = open_cuda((BackendConfig){0});
    OpCase test = op_case_make(OP_CONV, DTYPE_BF16, (OpShape){2, 5, 5, 8, 8, 3, 3, 1, 1, 1}, 0);
    ASSERT_OK(backend->ops->prepare(backend, &test.spec, &kernel, &err));
    assert_true(standin()->launches > 4);
    assert_int_equal(standin()->convolutions_of_zeros, 0);
    backend->ops->release(backend, kernel);
    backend->ops->close(backend);
}

static void copies_between_gpus_go_straight_where_there_is_a_link(void **state) {
    (void)state;
    convoy_model *model = small_model();
    PlanRequest request = rig_request(model, 2);
    request.replicas = 3;
    for (int lacks_links = 0; lacks_links < 2; lacks_links++) {
        *standin() = (Standin){STANDIN_DEFAULTS};
        standin()->settings.lacks_peer_links = lacks_links;
        Rig rig = rig_create_on_gpus((const int[]){0, 0, 1}, request);
        rig_step(&rig, 0);
        assert_int_equal(standin()->copies_through_host > 0, lacks_links);
        rig_destroy(&rig);
    }
    convoy_model_destroy(model);
}

int main(void) {
    require_standin();
    const struct CMUnitTest tests[] = {CUDA_TEST(a_pipeline_of_many_chunks_replays_a_few_small_graphs),
                                       CUDA_TEST(shared_graphs_train_as_the_reference_does),
                                       CUDA_TEST(a_large_weight_gradient_is_summed_over_parts_of_the_batch),
                                       CUDA_TEST(gradient_buckets_are_reduced_inside_the_graph_of_a_step),
                                       CUDA_TEST(engines_are_not_timed_on_zeros),
                                       CUDA_TEST(copies_between_gpus_go_straight_where_there_is_a_link)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
