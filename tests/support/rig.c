#include "support/rig.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "support/check.h"

convoy_model *rig_model(const char *name, int image_size, int classes) {
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create_named(name, image_size, classes, &model, &err));
    return model;
}

PlanRequest rig_request(const convoy_model *model, int batch) {
    return (PlanRequest){.model = model,
                         .trains = true,
                         .batch = batch,
                         .replicas = 1,
                         .stages = 1,
                         .mean = {0.5f, 0.4f, 0.45f},
                         .std = {0.25f, 0.3f, 0.2f},
                         .optimizer = {OPTIMIZER_SGD, .momentum = 0.9f}};
}

static convoy_status plan_with(const char *backend, BackendConfig config, PlanRequest request, Plan **out,
                               convoy_error *err) {
    config.plan_only = true;
    const BackendOps *ops;
    Backend *planner;
    CVY_TRY(cvy_backend_find(backend, &ops, err));
    CVY_TRY(ops->open(&config, &planner, err));
    request.backend = planner;
    convoy_status status = cvy_plan_create(&request, out, err);
    ops->close(planner);
    return status;
}

convoy_status rig_plan(const char *backend, PlanRequest request, Plan **out, convoy_error *err) {
    return plan_with(backend, (BackendConfig){.dtype = request.dtype, .threads = 1}, request, out, err);
}

static void initialize(Rig *rig) {
    convoy_error err;
    for (int i = 0; i < cvy_model_variable_count(rig->request.model); i++) {
        const Variable *variable = cvy_model_variable(rig->request.model, i);
        Random random = cvy_random_stream(1, (uint64_t)i, 0);
        bool near_one = variable->kind == VARIABLE_BN_SCALE || variable->kind == VARIABLE_LAYER_SCALE ||
                        variable->kind == VARIABLE_RUNNING_VARIANCE;
        double spread = variable->rank > 1 ? sqrt((double)variable->shape[0] / (double)variable->count) : 0.1;
        float *values = malloc((size_t)variable->count * sizeof *values);
        for (int64_t j = 0; j < variable->count; j++)
            values[j] = (float)(near_one + spread * cvy_random_normal(&random));
        ASSERT_OK(cvy_engine_write(rig->engine, i, SLOT_VALUE, values, &err));
        free(values);
    }
}

Rig rig_create_with(const char *backend, BackendConfig settings, const int *gpus, PlanRequest request) {
    convoy_error err;
    Rig rig = {request};
    settings.dtype = request.dtype;
    settings.timeout_seconds = 600;
    settings.threads = 1;
    ASSERT_OK(cvy_world_create_single(&rig.world, &err));
    ASSERT_OK(plan_with(backend, settings, request, &rig.plan, &err));
    EngineConfig config = {
        rig.plan, rig.world, request.replicas, request.stages, .backend_config = settings, .gpus = gpus};
    ASSERT_OK(cvy_backend_find(backend, &config.backend, &err));
    ASSERT_OK(cvy_engine_create(&config, &rig.engine, &err));
    initialize(&rig);
    return rig;
}

Rig rig_create(const char *backend, PlanRequest request) {
    return rig_create_with(backend, (BackendConfig){.deterministic = true}, NULL, request);
}

Rig rig_create_on_gpus(const int *gpus, PlanRequest request) {
    return rig_create_with("cuda", (BackendConfig){.deterministic = true}, gpus, request);
}

void rig_avoid_kinks(Rig *rig) {
    convoy_error err;
    for (int i = 0; i < cvy_model_variable_count(rig->request.model); i++) {
        const Variable *variable = cvy_model_variable(rig->request.model, i);
        if (variable->kind != VARIABLE_BN_SCALE)
            continue;
        float *values = malloc((size_t)variable->count * sizeof *values);
        ASSERT_OK(cvy_engine_read(rig->engine, i, SLOT_VALUE, values, &err));
        for (int64_t j = 0; j < variable->count; j++)
            values[j] *= j % 2 ? -3.5f : 3.5f;
        ASSERT_OK(cvy_engine_write(rig->engine, i + 1, SLOT_VALUE, values, &err));
        free(values);
    }
}

void rig_destroy(Rig *rig) {
    cvy_engine_destroy(rig->engine);
    cvy_plan_destroy(rig->plan);
    cvy_world_destroy(rig->world);
}

void rig_feed(Rig *rig, uint64_t seed) {
    convoy_error err;
    size_t count = (size_t)rig->request.batch * (size_t)rig->request.replicas;
    size_t side = (size_t)convoy_model_image_size(rig->request.model), size_bytes = count * side * side * 3;
    uint8_t *images = malloc(size_bytes);
    int32_t *labels = malloc(count * sizeof *labels);
    Random random = cvy_random_stream(2, seed, 0);
    for (size_t i = 0; i < size_bytes; i++)
        images[i] = (uint8_t)cvy_random_next(&random);
    for (size_t i = 0; i < count; i++)
        labels[i] = (int32_t)cvy_random_below(&random, convoy_model_classes(rig->request.model));
    ASSERT_OK(cvy_engine_feed(rig->engine, images, labels, &err));
    free(images);
    free(labels);
}

StepOutcome rig_step(Rig *rig, float rate) {
    convoy_error err;
    StepOutcome outcome;
    cvy_engine_start_step(rig->engine, &(StepControl){rate, 1, rig->steps + 1, .step = rig->steps});
    rig->steps++;
    ASSERT_OK(cvy_engine_finish_step(rig->engine, &outcome, &err));
    return outcome;
}

static Values read_all(Rig *rig, VariableSlot slot, bool parameters) {
    convoy_error err;
    Values all = {malloc((size_t)convoy_model_parameters(rig->request.model) * sizeof(float))};
    for (int i = 0; i < cvy_model_variable_count(rig->request.model); i++) {
        const Variable *variable = cvy_model_variable(rig->request.model, i);
        if (cvy_variable_is_parameter(variable) != parameters || !cvy_engine_has_slot(rig->engine, i, slot))
            continue;
        ASSERT_OK(cvy_engine_read(rig->engine, i, slot, all.values + all.count, &err));
        all.count += variable->count;
    }
    return all;
}

Values rig_parameters(Rig *rig, VariableSlot slot) {
    return read_all(rig, slot, true);
}

Values rig_statistics(Rig *rig) {
    return read_all(rig, SLOT_VALUE, false);
}

double rig_distance(Values actual, Values expected) {
    assert_int_equal(actual.count, expected.count);
    double distance = relative_distance(actual.values, expected.values, expected.count);
    free(actual.values);
    free(expected.values);
    return distance;
}

double rig_worst_distance(const convoy_model *model, Values actual, Values expected) {
    enum { MOST_KINDS = 16 };
    double worst = 0, errors[MOST_KINDS] = {0}, sizes[MOST_KINDS] = {0};
    int64_t at = 0;
    for (int i = 0; i < cvy_model_variable_count(model); i++) {
        const Variable *variable = cvy_model_variable(model, i);
        if (!cvy_variable_is_parameter(variable))
            continue;
        if (variable->rank > 1)
            worst = fmax(worst, relative_distance(actual.values + at, expected.values + at, variable->count));
        for (int64_t j = at; j < at + variable->count; j++) {
            errors[variable->kind] += pow((double)actual.values[j] - expected.values[j], 2);
            sizes[variable->kind] += pow(expected.values[j], 2);
        }
        at += variable->count;
    }
    for (int kind = 0; kind < MOST_KINDS; kind++)
        worst = isfinite(errors[kind]) ? fmax(worst, sqrt(errors[kind] / sizes[kind])) : INFINITY;
    assert_true(at == actual.count && at == expected.count);
    free(actual.values);
    free(expected.values);
    return worst;
}
