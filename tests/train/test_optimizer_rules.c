/* Twenty steps of each optimizer, schedule and loss, in each layout, against PyTorch's in float64. The
 * fixture comes from bench/optimizer_fixture.py. */
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "io/safetensors.h"
#include "support/check.h"
#include "support/tiny_trainer.h"

enum { STEPS = 20, BATCH = 8, BATCHES = 3, CASES = 12, CAPACITY = 512 };

static const char *const layouts[] = {
    "batch=8 chunks=2 device=reference",
    "batch=8 chunks=2",
    "batch=8 chunks=2 stages=2 schedule=gpipe",
    "batch=8 chunks=2 stages=2 schedule=1f1b recompute=always",
    "batch=4 replicas=2 variable-update=replicated",
    "batch=4 replicas=2 variable-update=parameter_server local-parameter-device=cpu",
    "batch=4 replicas=2 variable-update=horovod bucket-size=256",
    "batch=4 replicas=2 variable-update=sharded",
    "batch=4 replicas=2 variable-update=sharded stages=2 chunks=1",
    "batch=4 replicas=2 variable-update=parameter_server stages=2 chunks=1",
};

static void read_tensor(const TensorFile *file, int index, const char *what, float *values) {
    convoy_error err;
    char name[32];
    snprintf(name, sizeof name, "%d.%s", index, what);
    const StoredTensor *tensor = cvy_tensor_file_find(file, index < 0 ? what : name);
    assert_non_null(tensor);
    ASSERT_OK(cvy_tensor_file_read(file, tensor, values, &err));
}

static void check_case(const TensorFile *file, int index, const char *layout) {
    convoy_error err;
    float images[BATCHES][BATCH * TINY_IMAGE_VALUES], stored_labels[BATCHES][BATCH];
    float rates[STEPS], losses[STEPS], expected[CAPACITY], first[CAPACITY], last[CAPACITY];
    read_tensor(file, -1, "images", (float *)images);
    read_tensor(file, -1, "labels", (float *)stored_labels);
    read_tensor(file, index, "rates", rates);
    read_tensor(file, index, "losses", losses);
    read_tensor(file, index, "weights", expected);
    char key[16];
    snprintf(key, sizeof key, "%d", index);
    const char *settings = cvy_tensor_file_metadata(file, key);

    Tiny tiny = tiny_create();
    ASSERT_OK(
        tiny_start(&tiny, CONVOY_TASK_TRAIN, &err,
                   "input-type=float32 steps=20 epoch-size=32 weights=%s/tiny_weights.safetensors %s %s",
                   CVY_TEST_DATA, settings, layout));
    int64_t count = tiny_parameters(&tiny, first, CAPACITY);
    for (int i = 0; i < STEPS; i++) {
        int32_t labels[BATCH];
        for (int row = 0; row < BATCH; row++)
            labels[row] = (int32_t)stored_labels[i % BATCHES][row];
        convoy_step step;
        ASSERT_OK(convoy_trainer_feed(tiny.trainer, images[i % BATCHES], labels, BATCH, &err));
        ASSERT_OK(convoy_trainer_step(tiny.trainer, &step, &err));
        if (!(fabs(step.rate - rates[i]) <= 1e-6 * rates[i] &&
              fabs(step.loss - losses[i]) <= 1e-4 * losses[i]))
            fail_msg("%s, %s, step %d: rate %g for %g, loss %g for %g", settings, layout, i + 1, step.rate,
                     rates[i], step.loss, losses[i]);
        if (i == STEPS / 2 && strstr(settings, "ema=")) /* saving swaps the average in */
            tiny_parameters(&tiny, last, CAPACITY);
    }
    /* What counts is how far they moved, which for LARS is a small part of their size. */
    tiny_parameters(&tiny, last, CAPACITY);
    for (int64_t i = 0; i < count; i++) {
        last[i] -= first[i];
        expected[i] -= first[i];
    }
    double distance = relative_distance(last, expected, count);
    if (!(distance < 1e-4))
        fail_msg("%s, %s: the weights are off by %g", settings, layout, distance);
    tiny_destroy(&tiny);
}

static void every_rule_follows_pytorch_in_every_layout(void **state) {
    (void)state;
    convoy_error err;
    TensorFile *file;
    ASSERT_OK(cvy_safetensors_open(CVY_TEST_DATA "/optimizer_rules.safetensors", &file, &err));
    for (int index = 0; index < CASES; index++)
        for (int i = 0; i < CVY_COUNT_OF(layouts); i++)
            check_case(file, index, layouts[i]);
    cvy_tensor_file_close(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_rule_follows_pytorch_in_every_layout)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
