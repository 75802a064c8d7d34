/* A whole step's gradients in bf16 and fp16 on the cpu, tensor by tensor, against the reference's in fp32. */
#include "support/check.h"
#include "support/rig.h"

/* Every fusion of a ResNet. Max pools are left out, since a 16-bit type makes their windows tie. */
static convoy_model *bottleneck_model(void) {
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("bottleneck", 12, &model, &err));
    const convoy_window point = convoy_window_centered(1, 1, 1);
    convoy_tensor x =
        convoy_model_conv(model, "c0", convoy_model_input(model), 40, convoy_window_centered(3, 3, 2));
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "n0", x));
    convoy_tensor y = convoy_model_batch_norm(model, "n1", convoy_model_conv(model, "c1", x, 32, point));
    y = convoy_model_conv(model, "c2", convoy_model_relu(model, y), 32, convoy_window_centered(3, 3, 1));
    y = convoy_model_relu(model, convoy_model_batch_norm(model, "n2", y));
    y = convoy_model_batch_norm(model, "n3", convoy_model_conv(model, "c3", y, 40, point));
    x = convoy_model_global_avg_pool(model, convoy_model_relu(model, convoy_model_add(model, x, y)));
    ASSERT_OK(convoy_model_finish(model, convoy_model_linear(model, "fc", x, 10), &err));
    return model;
}

static Values gradients_of(const char *backend, const convoy_model *model, DType dtype) {
    PlanRequest request = rig_request(model, 8);
    request.dtype = dtype;
    Rig rig = rig_create(backend, request);
    rig_avoid_kinks(&rig);
    rig_feed(&rig, 0);
    rig_step(&rig, 0);
    Values gradients = rig_parameters(&rig, SLOT_GRADIENT);
    rig_destroy(&rig);
    return gradients;
}

static double error_of(const char *backend, const convoy_model *model, DType dtype) {
    return rig_worst_distance(model, gradients_of(backend, model, dtype),
                              gradients_of("reference", model, DTYPE_F32));
}

/* The back ends round at different places, so the yardstick is what the type itself costs the reference. */
static void gradients_are_as_close_as_the_type_allows(void **state) {
    (void)state;
    convoy_model *model = bottleneck_model();
    for (DType dtype = DTYPE_BF16; dtype <= DTYPE_F16; dtype++) {
        double noise = error_of("reference", model, dtype), error = error_of("cpu", model, dtype);
        print_message("%s: the reference is off by %.1e, the cpu by %.1e\n", cvy_dtype_name(dtype), noise,
                      error);
        assert_true(noise < (dtype == DTYPE_BF16 ? 0.15 : 0.03) && error < 2 * noise);
    }
    convoy_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_are_as_close_as_the_type_allows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
