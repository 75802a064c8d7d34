/* Compares training on the cuda back end with the reference. */
#pragma once

#include <math.h>
#include <string.h>

#include "cuda/fixture.h"
#include "support/rig.h"

/* Eager, then captured, then replayed. The rate changes, which a graph must not freeze. */
static inline void train_three_steps(Rig *rig, uint64_t seed) {
    for (int step = 0; step < 3; step++) {
        rig_feed(rig, 3 * seed + (uint64_t)step);
        rig_step(rig, 1e-3f * (float)(1 + step));
    }
}

static inline Values scores_of(Rig *rig) {
    convoy_error err;
    Values scores = {.count = (int64_t)rig->request.batch * rig->request.replicas *
                              convoy_model_classes(rig->request.model)};
    scores.values = calloc((size_t)scores.count, sizeof(float));
    ASSERT_OK(cvy_engine_evaluate(rig->engine, scores.values, &err));
    return scores;
}

/* The weights as a change from their start, which is far smaller than they are. */
static inline Values trained_change(Rig *rig, uint64_t seed) {
    rig_avoid_kinks(rig);
    Values before = rig_parameters(rig, SLOT_VALUE);
    train_three_steps(rig, seed);
    Values change = rig_parameters(rig, SLOT_VALUE);
    for (int64_t i = 0; i < change.count; i++)
        change.values[i] -= before.values[i];
    free(before.values);
    return change;
}

/* Trains and destroys both. The largest relative distance: of the weights' change, each tensor's momentum,
 * the running statistics, and an evaluation's scores. */
static inline double distance_after_training(Rig rig, Rig plain, uint64_t seed) {
    double distance = rig_distance(trained_change(&rig, seed), trained_change(&plain, seed));
    distance = fmax(distance, rig_worst_distance(rig.request.model, rig_parameters(&rig, SLOT_OPTIMIZER0),
                                                 rig_parameters(&plain, SLOT_OPTIMIZER0)));
    distance = fmax(distance, rig_distance(rig_statistics(&rig), rig_statistics(&plain)));
    distance = fmax(distance, rig_distance(scores_of(&rig), scores_of(&plain)));
    rig_destroy(&rig);
    rig_destroy(&plain);
    return distance;
}

static inline double distance_from_reference(PlanRequest request, const int *gpus, const char *fabric,
                                             uint64_t seed) {
    request.evaluates = true;
    Rig rig = rig_create_on_gpus(gpus, request);
    request.host_parameters = false;
    assert_string_equal(cvy_engine_fabric_name(rig.engine), fabric);
    return distance_after_training(rig, rig_create("reference", request), seed);
}

/* Three layers, with a residual, a concatenation, both pools and a window that skips a row. */
static inline convoy_model *small_model(void) {
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("small", 12, &model, &err));
    convoy_model_begin_layer(model, "stem");
    convoy_tensor x =
        convoy_model_conv(model, "c0", convoy_model_input(model), 8, convoy_window_centered(3, 3, 1));
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "n0", x));
    x = convoy_model_max_pool(model, x, convoy_window_centered(3, 3, 2));
    convoy_model_begin_layer(model, "residual");
    convoy_tensor branch = convoy_model_conv(model, "c1", x, 8, convoy_window_centered(3, 3, 1));
    x = convoy_model_relu(model, convoy_model_add(model, convoy_model_batch_norm(model, "n1", branch), x));
    convoy_model_begin_layer(model, "head");
    convoy_tensor parts[] = {convoy_model_conv(model, "c2", x, 5, (convoy_window){1, 1, 2, -1, -1, 0, 0}),
                             convoy_model_avg_pool(model, x, convoy_window_centered(3, 3, 2))};
    x = convoy_model_global_avg_pool(model, convoy_model_concat(model, parts, 2));
    ASSERT_OK(convoy_model_finish(model, convoy_model_linear(model, "fc", x, 4), &err));
    return model;
}
