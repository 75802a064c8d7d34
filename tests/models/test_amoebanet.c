/* AmoebaNet-D (3, 16) against a step that torchgpipe's model took in float64. The fixture holds that step's
 * input, labels and loss, and every tensor under weight/NAME and grad/NAME. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/safetensors.h"
#include "support/check.h"
#include "support/rig.h"

enum { IMAGES = 2, PIXELS = 224 * 224 };

static Values read_tensor(const TensorFile *file, const char *prefix, const char *name) {
    convoy_error err;
    char full_name[2 * NAME_CAPACITY];
    snprintf(full_name, sizeof full_name, "%s%s", prefix, name);
    const StoredTensor *tensor = cvy_tensor_file_find(file, full_name);
    if (!tensor) {
        fail_msg("the fixture has no %s", full_name);
        abort();
    }
    Values values = {malloc((size_t)tensor->count * sizeof(float)), tensor->count};
    ASSERT_OK(cvy_tensor_file_read(file, tensor, values.values, &err));
    return values;
}

static void load_step(Rig *rig, const TensorFile *file) {
    convoy_error err;
    for (int i = 0; i < cvy_model_variable_count(rig->request.model); i++) {
        const Variable *variable = cvy_model_variable(rig->request.model, i);
        Values weights = read_tensor(file, "weight/", variable->name);
        assert_int_equal(weights.count, variable->count);
        ASSERT_OK(cvy_engine_write(rig->engine, i, SLOT_VALUE, weights.values, &err));
        free(weights.values);
    }
    Values planar = read_tensor(file, "", "input"), labels = read_tensor(file, "", "labels");
    float *images = malloc((size_t)planar.count * sizeof *images);
    for (int64_t i = 0; i < planar.count; i++)
        images[i] = planar.values[(i / (3 * PIXELS) * 3 + i % 3) * PIXELS + i / 3 % PIXELS];
    ASSERT_OK(cvy_engine_feed(rig->engine, images,
                              (int32_t[]){(int32_t)labels.values[0], (int32_t)labels.values[1]}, &err));
    free(images);
    free(planar.values);
    free(labels.values);
}

/* The largest error of any tensor from layer `first` on, relative to its gradient or, where that all but
 * vanishes, to the mean one. */
static double worst_gradient_error(Rig *rig, const TensorFile *file, double gradient_norm,
                                   const char *first) {
    bool has_begun = false;
    convoy_error err;
    double worst = 0,
           mean_square = gradient_norm * gradient_norm / (double)convoy_model_parameters(rig->request.model);
    for (int i = 0; i < cvy_model_variable_count(rig->request.model); i++) {
        const Variable *variable = cvy_model_variable(rig->request.model, i);
        has_begun |= strncmp(variable->name, first, strlen(first)) == 0;
        if (!has_begun || !cvy_variable_is_parameter(variable))
            continue;
        Values expected = read_tensor(file, "grad/", variable->name);
        float *actual = malloc((size_t)expected.count * sizeof *actual);
        ASSERT_OK(cvy_engine_read(rig->engine, i, SLOT_GRADIENT, actual, &err));
        double error = 0, size = 0;
        for (int64_t j = 0; j < expected.count; j++) {
            error += pow((double)actual[j] - expected.values[j], 2);
            size += pow(expected.values[j], 2) + 1e-6 * mean_square;
        }
        assert_true(isfinite(error));
        worst = fmax(worst, sqrt(error / size));
        free(actual);
        free(expected.values);
    }
    assert_true(has_begun);
    return worst;
}

static void check_fixture_step(const char *backend, int stages, RecomputeMode recompute, const char *first) {
    convoy_error err;
    TensorFile *file;
    ASSERT_OK(cvy_safetensors_open(CVY_TEST_DATA "/amoebanet-3x16.safetensors", &file, &err));
    convoy_model *model = rig_model("amoebanetd-3x16", 224, 10);
    PlanRequest request = rig_request(model, IMAGES);
    request.image_dtype = DTYPE_F32;
    request.chunks = 1;
    request.stages = stages;
    request.recompute = recompute;
    Rig rig = rig_create(backend, request);
    load_step(&rig, file);
    StepOutcome outcome = rig_step(&rig, 0);
    Values loss = read_tensor(file, "", "loss");
    double error = worst_gradient_error(&rig, file, outcome.gradient_norm, first);
    print_message("%s, from %s on: %.1e\n", backend, first, error);
    assert_true(error < 1e-4);
    assert_float_equal(outcome.loss, loss.values[0], 1e-5);
    free(loss.values);
    rig_destroy(&rig);
    convoy_model_destroy(model);
    cvy_tensor_file_close(file);
}

static void gradients_are_torchgpipes(void **state) {
    (void)state;
    check_fixture_step("reference", 1, RECOMPUTE_NEVER, "stem1");
    check_fixture_step("reference", 9, RECOMPUTE_ALWAYS, "stem1");
    /* One of the fixture's ReLU inputs, in cell3_normal1, lies within fp32 rounding of zero. The layers up to
     * there are left to the next test. */
    check_fixture_step("cpu", 1, RECOMPUTE_NEVER, "cell4_reduction");
}

static void the_cpu_gives_the_references_gradients_on_every_batch(void **state) {
    (void)state;
    convoy_model *model = rig_model("amoebanetd-3x32", 64, 10);
    PlanRequest request = rig_request(model, 4);
    request.chunks = 1;
    Rig reference = rig_create("reference", request);
    request.stages = 3;
    request.recompute = RECOMPUTE_ALWAYS;
    Rig cpu = rig_create("cpu", request);
    rig_avoid_kinks(&reference);
    rig_avoid_kinks(&cpu);
    for (uint64_t batch = 0; batch < 3; batch++) {
        rig_feed(&reference, batch);
        rig_feed(&cpu, batch);
        assert_float_equal(rig_step(&cpu, 0).loss, rig_step(&reference, 0).loss, 1e-4);
        double distance = rig_worst_distance(model, rig_parameters(&cpu, SLOT_GRADIENT),
                                             rig_parameters(&reference, SLOT_GRADIENT));
        print_message("batch %d: %.1e\n", (int)batch, distance);
        assert_true(distance < 2e-4);
    }
    rig_destroy(&reference);
    rig_destroy(&cpu);
    convoy_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_are_torchgpipes),
        cmocka_unit_test(the_cpu_gives_the_references_gradients_on_every_batch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
