/* The masks of dropout: how much they drop, and what they depend on. */
#include <math.h>

#include "support/check.h"
#include "support/rig.h"

static void masks_drop_their_share_and_are_independent(void **state) {
    (void)state;
    enum { KEYS = 200, ELEMENTS = 500 };
    const Attributes site = {.dropout = {0.3f, .site = 5}}, next_site = {.dropout = {0.3f, .site = 6}};
    double sum = 0, both_dropped[3] = {0};
    for (uint32_t key = 0; key < KEYS; key++)
        for (uint32_t i = 0; i < ELEMENTS; i++) {
            float factor = cvy_dropout_factor(&site, key, i);
            sum += factor;
            both_dropped[0] += factor + cvy_dropout_factor(&site, key, i + 1) == 0;
            both_dropped[1] += factor + cvy_dropout_factor(&site, key + 1, i) == 0;
            both_dropped[2] += factor + cvy_dropout_factor(&next_site, key, i) == 0;
        }
    /* Both bounds are about four standard deviations. */
    assert_true(fabs(sum / (KEYS * ELEMENTS) - 1) < 0.008);
    for (int i = 0; i < 3; i++)
        assert_true(fabs(both_dropped[i] / (KEYS * ELEMENTS) - 0.09) < 0.004);
}

static void masks_change_with_the_step_and_vanish_in_evaluation(void **state) {
    (void)state;
    convoy_error err;
    float scores[2][4 * 3];
    for (int drops = 0; drops < 2; drops++) {
        convoy_model *model;
        ASSERT_OK(convoy_model_create("dropping", 1, &model, &err));
        convoy_tensor x = convoy_model_linear(model, "hidden", convoy_model_input(model), 40);
        x = drops ? convoy_model_dropout(model, x, 0.5) : x;
        ASSERT_OK(convoy_model_finish(model, convoy_model_linear(model, "fc", x, 3), &err));
        PlanRequest request = rig_request(model, 4);
        request.evaluates = true;
        Rig rig = rig_create("cpu", request);
        rig_feed(&rig, 0);
        double first = rig_step(&rig, 0).loss;
        assert_int_equal(rig_step(&rig, 0).loss != first, drops);
        ASSERT_OK(cvy_engine_evaluate(rig.engine, scores[drops], &err));
        rig_destroy(&rig);
        convoy_model_destroy(model);
    }
    assert_memory_equal(scores[0], scores[1], sizeof scores[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(masks_drop_their_share_and_are_independent),
                                       cmocka_unit_test(masks_change_with_the_step_and_vanish_in_evaluation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
