/* Every gradient rule against central differences of the loss, one parameter at a time. */
#include <stdlib.h>

#include "base/sizes.h"
#include "support/check.h"
#include "support/rig.h"

typedef convoy_tensor Body(convoy_model *model, convoy_tensor x);

static convoy_tensor strided_conv(convoy_model *model, convoy_tensor x) {
    return convoy_model_conv(model, "body", x, 2, convoy_window_centered(3, 3, 2));
}

static convoy_tensor lopsided_conv(convoy_model *model, convoy_tensor x) {
    x = convoy_model_conv(model, "wide", x, 2, convoy_window_centered(1, 7, 1));
    return convoy_model_conv(model, "odd", x, 2, (convoy_window){1, 1, 2, -1, -1});
}

static convoy_tensor batch_norm(convoy_model *model, convoy_tensor x) {
    return convoy_model_batch_norm(model, "body", x);
}

/* Spreads the values over both sides of every bend. */
static convoy_tensor activations(convoy_model *model, convoy_tensor x) {
    static const char *const kinds[] = {"silu", "relu6", "sigmoid", "gelu", "hard_sigmoid", "hard_swish"};
    convoy_tensor sum = x = batch_norm(model, x);
    x = convoy_model_add(model, x, x);
    x = convoy_model_add(model, x, x);
    for (int i = 0; i < CVY_COUNT_OF(kinds); i++)
        sum = convoy_model_add(model, sum, convoy_model_activation(model, x, kinds[i]));
    return sum;
}

static convoy_tensor grouped_convs(convoy_model *model, convoy_tensor x) {
    x = convoy_model_conv_with(model, "depthwise", x, 6, convoy_window_centered(3, 3, 1),
                               (convoy_conv_options){.groups = 3, .has_bias = true});
    return convoy_model_conv_with(model, "grouped", x, 4, (convoy_window){2, 2, 1, 1, 1, 1, 1},
                                  (convoy_conv_options){.stride_x = 2, .dilation_y = 2, .groups = 2});
}

static convoy_tensor excitation(convoy_model *model, convoy_tensor x) {
    x = convoy_model_activation(model, batch_norm(model, x), "silu");
    for (int i = 0; i < 2; i++) /* lifts the small gradients of the squeeze above the loss's rounding */
        x = convoy_model_add(model, x, x);
    convoy_tensor squeezed = convoy_model_linear(model, "squeeze", convoy_model_global_avg_pool(model, x), 3);
    return convoy_model_scale(model, x, convoy_model_activation(model, squeezed, "sigmoid"));
}

static convoy_tensor convnext_block(convoy_model *model, convoy_tensor x) {
    convoy_tensor y = convoy_model_dense(model, "dense", convoy_model_layer_norm(model, "norm", x, 0.1), 3);
    y = convoy_model_layer_scale(model, "scale", convoy_model_bias(model, "dense", y), 1);
    return convoy_model_add(model, convoy_model_drop_path(model, y, 0.3), x);
}

static convoy_tensor other_pools(convoy_model *model, convoy_tensor x) {
    x = convoy_model_adaptive_avg_pool(model, x, 3, 6);
    return convoy_model_pool(
        model, x, convoy_window_centered(3, 3, 2),
        (convoy_pool_options){.is_average = true, .rounds_up = true, .counts_padding = true});
}

/* Parts that adjoin, leave a gap and overlap. */
static convoy_tensor slices(convoy_model *model, convoy_tensor x) {
    x = convoy_model_shuffle(model, convoy_model_conv(model, "body", x, 6, convoy_window_centered(1, 1, 1)),
                             2);
    convoy_tensor parts[4];
    for (int i = 0; i < 4; i++)
        parts[3 - i] = convoy_model_slice(model, x, (int[]){0, 2, 4, 1}[i], (int[]){2, 1, 1, 3}[i]);
    return convoy_model_concat(model, parts, 4);
}

static convoy_tensor flatten(convoy_model *model, convoy_tensor x) {
    convoy_tensor flat = convoy_model_flatten(model, convoy_model_adaptive_avg_pool(model, x, 2, 2));
    return convoy_model_scale(model, x, convoy_model_linear(model, "body", flat, 3));
}

static convoy_tensor dropouts(convoy_model *model, convoy_tensor x) {
    return convoy_model_add(model, convoy_model_dropout(model, x, 0.3),
                            convoy_model_drop_path(model, x, 0.4));
}

static convoy_tensor max_pool(convoy_model *model, convoy_tensor x) {
    return convoy_model_max_pool(model, x, convoy_window_centered(3, 3, 2));
}

static convoy_tensor avg_pool(convoy_model *model, convoy_tensor x) {
    return convoy_model_avg_pool(model, x, convoy_window_centered(3, 3, 2));
}

static convoy_tensor shared_terms(convoy_model *model, convoy_tensor x) {
    convoy_tensor branch = convoy_model_conv(model, "body", x, 3, convoy_window_centered(1, 1, 1));
    return convoy_model_add(model, convoy_model_add(model, branch, x), convoy_model_add(model, x, x));
}

static convoy_tensor concat(convoy_model *model, convoy_tensor x) {
    convoy_tensor parts[] = {x, convoy_model_conv(model, "body", x, 2, convoy_window_centered(1, 1, 1)), x};
    return convoy_model_concat(model, parts, 3);
}

/* The convolution before the body makes its input gradient count, and the one after weighs pixels unequally.
 */
static convoy_model *model_around(Body *body) {
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("probe", 5, &model, &err));
    convoy_tensor x =
        convoy_model_conv(model, "before", convoy_model_input(model), 3, convoy_window_centered(1, 1, 1));
    x = convoy_model_conv(model, "after", body(model, x), 2, (convoy_window){2, 2, 2});
    ASSERT_OK(convoy_model_finish(
        model, convoy_model_linear(model, "fc", convoy_model_global_avg_pool(model, x), 3), &err));
    return model;
}

static double loss_at(Rig *rig, int variable, const float *values) {
    convoy_error err;
    ASSERT_OK(cvy_engine_write(rig->engine, variable, SLOT_VALUE, values, &err));
    rig->steps = 0; /* the same masks each time */
    return rig_step(rig, 0).loss;
}

static void check_variable(Rig *rig, int index) {
    enum { MOST = 64 };
    const float step = 0x1p-10f; /* small enough to cross no kink with these seeds */
    const Variable *variable = cvy_model_variable(rig->request.model, index);
    convoy_error err;
    float values[MOST], analytic[MOST], numeric[MOST];
    assert_true(variable->count <= MOST);
    ASSERT_OK(cvy_engine_read(rig->engine, index, SLOT_VALUE, values, &err));
    for (int64_t i = 0; i < variable->count; i++) {
        float original = values[i];
        values[i] = original + step;
        double above = loss_at(rig, index, values);
        values[i] = original - step;
        numeric[i] = (float)((above - loss_at(rig, index, values)) / (2 * step));
        values[i] = original;
    }
    loss_at(rig, index, values);
    ASSERT_OK(cvy_engine_read(rig->engine, index, SLOT_GRADIENT, analytic, &err));
    double distance = relative_distance(analytic, numeric, variable->count);
    if (!(distance < 5e-3))
        fail_msg("%s: the gradient is %g from finite differences", variable->name, distance);
}

static void rules_match_finite_differences(void **state) {
    (void)state;
    Body *const bodies[] = {strided_conv,   lopsided_conv, batch_norm,    convoy_model_relu,
                            max_pool,       avg_pool,      shared_terms,  concat,
                            activations,    dropouts,      grouped_convs, excitation,
                            convnext_block, other_pools,   slices,        flatten};
    for (int i = 0; i < 2 * CVY_COUNT_OF(bodies); i++) {
        convoy_model *model = model_around(bodies[i / 2]);
        PlanRequest request = rig_request(model, 2);
        request.no_fuse = i % 2;
        request.label_smoothing = 0.1f;
        Rig rig = rig_create("reference", request);
        rig_feed(&rig, 0);
        for (int variable = 0; variable < cvy_model_variable_count(model); variable++)
            if (cvy_variable_is_parameter(cvy_model_variable(model, variable)))
                check_variable(&rig, variable);
        rig_destroy(&rig);
        convoy_model_destroy(model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(rules_match_finite_differences)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
