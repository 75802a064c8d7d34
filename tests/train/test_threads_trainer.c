/* The trainer as a C caller sees it: feeding, scoring, loss scaling, first weights and stored checkpoints. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/sizes.h"
#include "io/file.h"
#include "ir/model.h"
#include "support/check.h"
#include "support/tiny_trainer.h"
#include "weights/initialize.h"

enum { BATCH = 8, CAPACITY = 512 };

static const int32_t labels[BATCH] = {0, 1, 2, 0, 1, 2, 0, 1};

static void fill_images(float *images, int count) {
    Random random = {1};
    for (int i = 0; i < count * TINY_IMAGE_VALUES; i++)
        images[i] = (float)cvy_random_normal(&random);
}

static convoy_status step_on(Tiny *tiny, const float *images, convoy_step *step, convoy_error *err) {
    CVY_TRY(convoy_trainer_feed(tiny->trainer, images, labels, BATCH, err));
    return convoy_trainer_step(tiny->trainer, step, err);
}

static void calls_out_of_order_and_bad_batches_are_refused(void **state) {
    (void)state;
    convoy_error err;
    float images[BATCH * TINY_IMAGE_VALUES];
    fill_images(images, BATCH);
    Tiny tiny = tiny_create();
    ASSERT_OK(tiny_start(&tiny, CONVOY_TASK_TRAIN, &err, "batch=8 input-type=float32"));
    convoy_trainer *trainer = tiny.trainer;
    ASSERT_FAILS(convoy_trainer_step(trainer, NULL, &err), CONVOY_ERROR_USAGE, "no batch");
    ASSERT_FAILS(convoy_trainer_finish_step(trainer, NULL, &err), CONVOY_ERROR_USAGE, "no step is running");
    ASSERT_FAILS(convoy_trainer_feed(trainer, images, labels, 7, &err), CONVOY_ERROR_INPUT, "takes 8");
    ASSERT_FAILS(convoy_trainer_feed(trainer, images, (int32_t[BATCH]){0, 3}, BATCH, &err),
                 CONVOY_ERROR_INPUT, "image 1 of the batch has label 3");
    ASSERT_OK(convoy_trainer_feed(trainer, images, labels, BATCH, &err));
    convoy_trainer_request_stop(trainer);
    ASSERT_OK(convoy_trainer_start_step(trainer, &err));
    ASSERT_FAILS(convoy_trainer_start_step(trainer, &err), CONVOY_ERROR_USAGE, "finish it first");
    ASSERT_OK(convoy_trainer_feed(trainer, images, labels, BATCH, &err));
    convoy_step step;
    ASSERT_OK(convoy_trainer_finish_step(trainer, &step, &err));
    assert_true(step.stop && step.number == 1);
    ASSERT_OK(convoy_trainer_start_step(trainer, &err)); /* and destroyed while it runs */
    tiny_destroy(&tiny);
}

static void scores_do_not_depend_on_the_batch_or_the_layout(void **state) {
    (void)state;
    enum { COUNT = 11 };
    static const char *const layouts[] = {"batch=11", "batch=4", "batch=2 replicas=3", "batch=16 stages=2"};
    convoy_error err;
    float images[COUNT * TINY_IMAGE_VALUES], scores[CVY_COUNT_OF(layouts)][COUNT * TINY_CLASSES];
    fill_images(images, COUNT);
    Tiny tiny = tiny_create();
    for (int i = 0; i < CVY_COUNT_OF(layouts); i++) {
        ASSERT_OK(tiny_start(&tiny, CONVOY_TASK_TRAIN, &err, "input-type=float32 %s", layouts[i]));
        ASSERT_OK(convoy_trainer_score(tiny.trainer, images, COUNT, scores[i], &err));
        assert_true(relative_distance(scores[i], scores[0], CVY_COUNT_OF(scores[0])) < 1e-5);
    }
    assert_true(scores[0][0] != scores[0][TINY_CLASSES]);
    tiny_destroy(&tiny);
}

static void overflow_skips_the_step_everywhere_and_lowers_the_scale(void **state) {
    (void)state;
    convoy_error err;
    float images[BATCH * TINY_IMAGE_VALUES], before[CAPACITY], after[CAPACITY];
    fill_images(images, BATCH);
    Tiny tiny = tiny_create();
    ASSERT_OK(tiny_start(&tiny, CONVOY_TASK_TRAIN, &err,
                         "input-type=float32 batch=4 replicas=2 stages=2 chunks=1 precision=fp16 "
                         "loss-scale=1073741824 loss-scale-interval=3"));
    int64_t count = tiny_parameters(&tiny, before, CAPACITY);
    convoy_step step = {.skipped = true};
    for (int exponent = 30; step.skipped; exponent--) {
        tiny_parameters(&tiny, after, CAPACITY);
        assert_memory_equal(before, after, (size_t)count * sizeof(float));
        ASSERT_OK(step_on(&tiny, images, &step, &err));
        assert_true(step.loss_scale == ldexp(1, exponent));
    }
    assert_in_range(step.number, 6, 25);

    /* An infinity in the second replica's images alone. */
    tiny_parameters(&tiny, before, CAPACITY);
    double working_scale = step.loss_scale;
    images[CVY_COUNT_OF(images) - 1] = INFINITY;
    ASSERT_OK(step_on(&tiny, images, &step, &err));
    assert_true(step.skipped);
    tiny_parameters(&tiny, after, CAPACITY);
    assert_memory_equal(before, after, (size_t)count * sizeof(float));

    fill_images(images, BATCH);
    for (int i = 0; i < 4; i++) {
        ASSERT_OK(step_on(&tiny, images, &step, &err));
        assert_true(step.loss_scale == (i < 3 ? working_scale / 2 : working_scale));
    }
    bool agree;
    float scores[TINY_CLASSES];
    ASSERT_OK(convoy_trainer_replicas_agree(tiny.trainer, &agree, &err));
    ASSERT_OK(convoy_trainer_score(tiny.trainer, images, 1, scores, &err));
    assert_true(agree && isfinite(scores[0])); /* so the running statistics are finite too */
    tiny_destroy(&tiny);
}

static void lasting_nan_ends_the_run_with_the_step(void **state) {
    (void)state;
    convoy_error err;
    float images[BATCH * TINY_IMAGE_VALUES];
    fill_images(images, BATCH);
    Tiny tiny = tiny_create();
    ASSERT_OK(tiny_start(&tiny, CONVOY_TASK_TRAIN, &err, "batch=8 input-type=float32"));
    ASSERT_OK(step_on(&tiny, images, NULL, &err));
    images[0] = NAN;
    for (int i = 0; i < 9; i++)
        ASSERT_OK(step_on(&tiny, images, NULL, &err));
    ASSERT_FAILS(step_on(&tiny, images, NULL, &err), CONVOY_ERROR_NUMERIC, "from step 2 to step 11");
    tiny_destroy(&tiny);
}

static void first_weights_have_torchvisions_spread(void **state) {
    (void)state;
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create_named("resnet20", 0, 1000, &model, &err));
    static float values[64000];
    int zeroed_scales = 0;
    for (int i = 0; i < cvy_model_variable_count(model); i++) {
        const Variable *variable = cvy_model_variable(model, i);
        cvy_initialize_variable(model, i, &(InitialRule){.zeroes_residuals = true, .head_std = -1}, values);
        zeroed_scales += variable->kind == VARIABLE_BN_SCALE && values[0] == 0;
        double sum = 0, squares = 0, count = (double)variable->count;
        for (int64_t j = 0; j < variable->count; j++) {
            sum += values[j];
            squares += values[j] * values[j];
        }
        if (variable->kind > VARIABLE_BIAS)
            continue;
        double variance = variable->is_head
                              ? 1.0 / (3 * 64)
                              : 2 / (double)(variable->shape[0] * variable->shape[2] * variable->shape[3]);
        assert_true(fabs(sum) < 5 * sqrt(variance * count));
        assert_true(fabs(squares / count / variance - 1) < 5 * sqrt(2 / count));
    }
    assert_int_equal(zeroed_scales, 9);
    convoy_model_destroy(model);
}

static void write_in(const Tiny *tiny, const char *name, const void *data, int64_t size_bytes) {
    convoy_error err;
    char *path = cvy_path_join(tiny->folder, name);
    ASSERT_OK(cvy_file_write(path, data, size_bytes, &err));
    free(path);
}

static convoy_train_result train_on_idx(Tiny *tiny, const char *out, int steps) {
    enum { COUNT = 24 };
    convoy_error err;
    uint8_t images[16 + COUNT * TINY_SIDE * TINY_SIDE] = {
        0, 0, 8, 3, [7] = COUNT, [11] = TINY_SIDE, [15] = TINY_SIDE};
    uint8_t classes[8 + COUNT] = {0, 0, 8, 1, [7] = COUNT};
    for (int i = 16; i < CVY_COUNT_OF(images); i++)
        images[i] = (uint8_t)(i * i / 7);
    for (int i = 8; i < CVY_COUNT_OF(classes); i++)
        classes[i] = (uint8_t)(i % TINY_CLASSES);
    write_in(tiny, "tiny-images-idx3-ubyte", images, sizeof images);
    write_in(tiny, "tiny-labels-idx1-ubyte", classes, sizeof classes);
    ASSERT_OK(tiny_start(tiny, CONVOY_TASK_TRAIN, &err,
                         "data=%s/tiny-images-idx3-ubyte out=%s/%s resume=true steps=%d epochs=4 batch=8 "
                         "augment=none optimizer=adamw lr=0.05 lr-schedule=cosine device=reference",
                         tiny->folder, tiny->folder, out, steps));
    convoy_train_result result;
    ASSERT_OK(convoy_trainer_train(tiny->trainer, NULL, &result, &err));
    return result;
}

/* The fixture is what train_on_idx left after 4 steps, when version 1 was new. */
static void a_stored_checkpoint_of_version_1_resumes(void **state) {
    (void)state;
    convoy_error err;
    float unbroken[CAPACITY], resumed[CAPACITY];
    Tiny tiny = tiny_create();
    train_on_idx(&tiny, "unbroken", 10);
    int64_t count = tiny_parameters(&tiny, unbroken, CAPACITY), size_bytes;
    char *stored;
    ASSERT_OK(cvy_file_read(CVY_TEST_DATA "/checkpoint_v1.safetensors", 1 << 20, &stored, &size_bytes, &err));
    write_in(&tiny, "checkpoint.safetensors", stored, size_bytes);
    free(stored);
    convoy_train_result result = train_on_idx(&tiny, ".", 10);
    assert_int_equal(result.resumed_from_step, 4);
    assert_int_equal(result.images, 80);
    tiny_parameters(&tiny, resumed, CAPACITY);
    assert_true(relative_distance(resumed, unbroken, count) < 1e-5);
    tiny_destroy(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_out_of_order_and_bad_batches_are_refused),
        cmocka_unit_test(scores_do_not_depend_on_the_batch_or_the_layout),
        cmocka_unit_test(overflow_skips_the_step_everywhere_and_lowers_the_scale),
        cmocka_unit_test(lasting_nan_ends_the_run_with_the_step),
        cmocka_unit_test(first_weights_have_torchvisions_spread),
        cmocka_unit_test(a_stored_checkpoint_of_version_1_resumes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
