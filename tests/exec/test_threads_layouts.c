/* However a step is divided, fused or recomputed, it gives the weights of one device on the same
 * micro-batches. */
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/sizes.h"
#include "support/check.h"
#include "support/rig.h"

enum { STEPS = 3, LAYERS = 6 };

static convoy_tensor unit(convoy_model *model, const char *name, const char *norm, convoy_tensor x,
                          int channels, int kernel) {
    x = convoy_model_conv(model, name, x, channels, convoy_window_centered(kernel, kernel, 1));
    return norm ? convoy_model_batch_norm(model, norm, x) : x;
}

/* Has a residual, a concatenation, pools, dropouts, and tensors that skip one layer or two. */
static convoy_model *tangled_model(bool norms) {
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("tangled", 8, &model, &err));
    convoy_model_begin_layer(model, "stem");
    convoy_tensor stem =
        convoy_model_relu(model, unit(model, "c0", norms ? "n0" : NULL, convoy_model_input(model), 5, 3));
    stem = convoy_model_max_pool(model, stem, convoy_window_centered(3, 3, 2));
    convoy_model_begin_layer(model, "residual");
    convoy_tensor x = convoy_model_relu(model, unit(model, "c1", norms ? "n1" : NULL, stem, 7, 3));
    x = convoy_model_dropout(model, x, 0.25);
    convoy_tensor first = convoy_model_relu(
        model, convoy_model_add(model, unit(model, "c2", norms ? "n2" : NULL, x, 5, 1), stem));
    convoy_model_begin_layer(model, "cell");
    convoy_tensor parts[] = {unit(model, "c3", norms ? "n3" : NULL, first, 3, 1),
                             convoy_model_avg_pool(model, first, convoy_window_centered(3, 3, 1))};
    convoy_tensor second = convoy_model_concat(model, parts, 2);
    convoy_model_begin_layer(model, "skip");
    x = convoy_model_add(
        model, unit(model, "c4", norms ? "n4" : NULL, convoy_model_relu(model, second), 5, 3), stem);
    convoy_model_begin_layer(model, "join");
    x = convoy_model_add(model, convoy_model_drop_path(model, x, 0.25),
                         unit(model, "c5", norms ? "n5" : NULL, convoy_model_relu(model, second), 5, 1));
    convoy_model_begin_layer(model, "head");
    ASSERT_OK(convoy_model_finish(
        model, convoy_model_linear(model, "fc", convoy_model_global_avg_pool(model, x), 4), &err));
    return model;
}

/* For the rewrites of batch norm's gradient: channels that fill a byte of gates, a norm in a shortcut, and
 * norms that read other norms, directly and through a sum. */
static convoy_model *model_of_norms(void) {
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("norms", 4, &model, &err));
    convoy_model_begin_layer(model, "stem");
    convoy_tensor x = convoy_model_relu(model, unit(model, "c0", "n0", convoy_model_input(model), 8, 1));
    convoy_model_begin_layer(model, "shortcut");
    convoy_tensor branch = unit(model, "c1", "n1", x, 8, 1);
    x = convoy_model_relu(model, convoy_model_add(model, branch, unit(model, "c2", "n2", x, 8, 1)));
    convoy_model_begin_layer(model, "residual");
    x = convoy_model_relu(model, convoy_model_add(model, unit(model, "c3", "n3", x, 8, 1), x));
    convoy_model_begin_layer(model, "twice");
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "n5", unit(model, "c4", "n4", x, 8, 1)));
    convoy_model_begin_layer(model, "preactivated");
    x = unit(model, "c6", "n6", x, 8, 1);
    x = convoy_model_add(model, convoy_model_relu(model, convoy_model_batch_norm(model, "n7", x)), x);
    convoy_model_begin_layer(model, "head");
    ASSERT_OK(convoy_model_finish(
        model, convoy_model_linear(model, "fc", convoy_model_global_avg_pool(model, x), 4), &err));
    return model;
}

static void assert_close(const char *what, int trial, double distance) {
    if (!(distance < 2e-5))
        fail_msg("trial %d: %s differ by %g", trial, what, distance);
}

static void assert_same_scores(Rig *rig, Rig *plain, int trial) {
    convoy_error err;
    int64_t count =
        (int64_t)plain->request.batch * plain->request.replicas * convoy_model_classes(plain->request.model);
    Values scores[2];
    for (int i = 0; i < 2; i++) {
        scores[i] = (Values){calloc((size_t)count, sizeof(float)), count};
        ASSERT_OK(cvy_engine_evaluate((i ? plain : rig)->engine, scores[i].values, &err));
    }
    assert_close("scores", trial, rig_distance(scores[0], scores[1]));
}

static void assert_same_training(const char *backend, PlanRequest request, PlanRequest expected, int trial) {
    convoy_error err;
    request.evaluates = expected.evaluates = true;
    Rig rig = rig_create(backend, request), plain = rig_create(backend, expected);
    for (int step = 0; step < STEPS; step++) {
        rig_feed(&rig, (uint64_t)step);
        rig_feed(&plain, (uint64_t)step);
        StepOutcome actual = rig_step(&rig, 0.02f), wanted = rig_step(&plain, 0.02f);
        assert_close("losses", trial, fabs(actual.loss / wanted.loss - 1));
        assert_close("gradient norms", trial, fabs(actual.gradient_norm / wanted.gradient_norm - 1));
        assert_int_equal(actual.correct, wanted.correct);
    }
    assert_close("weights", trial,
                 rig_distance(rig_parameters(&rig, SLOT_VALUE), rig_parameters(&plain, SLOT_VALUE)));
    assert_close(
        "optimizer states", trial,
        rig_distance(rig_parameters(&rig, SLOT_OPTIMIZER0), rig_parameters(&plain, SLOT_OPTIMIZER0)));
    /* Replicas average their statistics, whereas chunks pool theirs. */
    if (request.replicas == 1 || request.sync_bn) {
        assert_close("statistics", trial, rig_distance(rig_statistics(&rig), rig_statistics(&plain)));
        assert_same_scores(&rig, &plain, trial);
    }
    bool agree;
    ASSERT_OK(cvy_engine_replicas_agree(rig.engine, &agree, &err));
    assert_true(agree);
    rig_destroy(&rig);
    rig_destroy(&plain);
}

static int draw(Random *random, int low, int high) {
    return low + (int)cvy_random_below(random, high - low + 1);
}

static PlanRequest random_layout(const convoy_model *model, Random *random, int *balance) {
    /* A large epsilon keeps rounding noise in a zero gradient from becoming a full-sized update. */
    static const OptimizerRule rules[] = {{OPTIMIZER_SGD, true, 0, 0.9f, 0, 0, 1e-2f, 0.5f},
                                          {OPTIMIZER_RMSPROP, false, 0, 0.5f, 0.9f, 0.1f, 1e-2f},
                                          {OPTIMIZER_LARS, false, 0, 0.9f, 0.1f, 0, 1e-2f},
                                          {OPTIMIZER_ADAMW, false, 0, 0.9f, 0.99f, 0.1f, 1e-2f, 0.5f}};
    PlanRequest request = rig_request(model, 1);
    request.replicas = draw(random, 1, 3);
    request.stages = draw(random, 1, 4);
    request.chunks = draw(random, 1, 7);
    request.batch =
        request.replicas == 1 ? draw(random, request.chunks, 9) : request.chunks * draw(random, 1, 2);
    request.schedule = draw(random, SCHEDULE_1F1B, SCHEDULE_AUTO);
    bool is_interleaved = request.schedule == SCHEDULE_INTERLEAVED;
    int laps = is_interleaved ? draw(random, 2, 3) : request.schedule == SCHEDULE_ZBV ? 2 : 1;
    request.stages = (int)cvy_min(request.stages, LAYERS / laps);
    if (is_interleaved) {
        request.virtual_stages = laps;
        request.chunks = request.stages * draw(random, 1, 2);
        request.batch = request.chunks * draw(random, 1, 2);
    }
    request.scope = draw(random, SCOPE_LAYER, SCOPE_NESTED);
    request.recompute = draw(random, RECOMPUTE_AUTO, RECOMPUTE_ALWAYS);
    request.strategy = draw(random, UPDATE_REPLICATED, UPDATE_SHARDED);
    request.bucket_bytes = 1024;
    request.no_fuse = draw(random, 0, 3) == 0;
    request.freeze_body = draw(random, 0, 7) == 0;
    request.optimizer = rules[draw(random, 0, 3)];
    request.decay_spares_norm_and_bias = draw(random, 0, 1);
    int stages = request.stages * laps;
    for (int i = 0; i < stages; i++)
        balance[i] = 1;
    for (int i = stages; i < LAYERS; i++)
        balance[draw(random, 0, stages - 1)]++;
    request.balance = balance;
    request.balance_count = draw(random, 0, 3) ? stages : 0;
    return request;
}

static PlanRequest on_one_device(PlanRequest request) {
    request.batch *= request.replicas;
    request.chunks *= request.sync_bn ? 1 : request.replicas;
    request.replicas = request.stages = request.virtual_stages = 1;
    request.balance_count = 0;
    request.schedule = SCHEDULE_1F1B;
    request.recompute = RECOMPUTE_NEVER;
    request.strategy = UPDATE_REPLICATED;
    return request;
}

static void random_layouts_match_one_device(void **state) {
    (void)state;
    convoy_model *model = tangled_model(true);
    for (int trial = 0; trial < 180; trial++) {
        Random random = cvy_random_stream(3, (uint64_t)trial, 0);
        int balance[LAYERS];
        PlanRequest request = random_layout(model, &random, balance);
        PlanRequest plain = on_one_device(request);
        /* Fusion changes the cpu's rounding in forward, which can flip a ReLU; the reference's stays. */
        plain.no_fuse |= trial % 2 == 0;
        assert_same_training(trial % 2 ? "cpu" : "reference", request, plain, trial);
    }
    convoy_model_destroy(model);
}

static void rewritten_norm_gradients_match_unfused_ones(void **state) {
    (void)state;
    convoy_model *model = model_of_norms();
    for (int trial = 0; trial < 20; trial++) {
        Random random = cvy_random_stream(6, (uint64_t)trial, 0);
        int balance[LAYERS];
        PlanRequest request = random_layout(model, &random, balance), plain = on_one_device(request);
        request.no_fuse = false;
        plain.no_fuse = true;
        assert_same_training("reference", request, plain, trial);
    }
    convoy_model_destroy(model);
}

static void synchronized_batch_norm_matches_one_device_with_the_whole_batch(void **state) {
    (void)state;
    convoy_model *model = tangled_model(true);
    for (int trial = 0; trial < 24; trial++) {
        Random random = cvy_random_stream(4, (uint64_t)trial, 0);
        int balance[LAYERS];
        PlanRequest request = random_layout(model, &random, balance);
        request.replicas = 2 + trial % 3 / 2;
        request.chunks = 1; /* more would group other images than one device does */
        request.schedule = request.schedule == SCHEDULE_INTERLEAVED ? SCHEDULE_AUTO : request.schedule;
        request.virtual_stages = request.balance_count = 0;
        request.sync_bn = true;
        assert_same_training(trial % 2 ? "cpu" : "reference", request, on_one_device(request), trial);
    }
    convoy_model_destroy(model);
}

static void synchronized_batch_norm_takes_any_schedule_and_scope(void **state) {
    (void)state;
    convoy_model *model = tangled_model(true);
    for (int trial = 0; trial < 30; trial++) {
        Random random = cvy_random_stream(5, (uint64_t)trial, 0);
        int balance[LAYERS];
        PlanRequest request = random_layout(model, &random, balance), plain = on_one_device(request);
        request.sync_bn = plain.sync_bn = true;
        request.replicas = plain.replicas = 2;
        plain.batch = request.batch;
        plain.chunks = request.chunks;
        assert_same_training("cpu", request, plain, trial);
    }
    convoy_model_destroy(model);
}

static void uneven_chunks_weigh_by_their_size(void **state) {
    (void)state;
    convoy_model *model = tangled_model(false);
    PlanRequest whole = rig_request(model, 8), split = whole;
    split.chunks = 3;
    split.stages = 2;
    assert_same_training("reference", split, whole, 0);
    convoy_model_destroy(model);
}

static void compression_rounds_but_keeps_replicas_equal(void **state) {
    (void)state;
    convoy_error err;
    convoy_model *model = tangled_model(true);
    PlanRequest request = rig_request(model, 2);
    request.replicas = 3;
    request.strategy = UPDATE_HOROVOD;
    request.bucket_bytes = 1024;
    Values gradients[2];
    for (int compresses = 0; compresses < 2; compresses++) {
        request.compression = compresses ? DTYPE_F16 : DTYPE_NONE;
        Rig rig = rig_create("reference", request);
        bool agree;
        rig_feed(&rig, 0);
        rig_step(&rig, 0.1f);
        gradients[compresses] = rig_parameters(&rig, SLOT_GRADIENT);
        ASSERT_OK(cvy_engine_replicas_agree(rig.engine, &agree, &err));
        assert_true(agree);
        rig_destroy(&rig);
    }
    double distance = rig_distance(gradients[1], gradients[0]);
    assert_true(distance > 0 && distance < 0x1p-10);
    convoy_model_destroy(model);
}

/* The first stage's gradients overflow, and the second stage must not move either. */
static void an_overflow_moves_nothing_on_any_stage(void **state) {
    (void)state;
    convoy_error err;
    convoy_model *model = tangled_model(true);
    PlanRequest request = rig_request(model, 4);
    request.replicas = request.stages = 2;
    request.dtype = DTYPE_F16;
    request.strategy = UPDATE_SHARDED;
    Rig rig = rig_create("reference", request);
    Values weights = rig_parameters(&rig, SLOT_VALUE), statistics = rig_statistics(&rig);
    StepOutcome outcome;
    rig_feed(&rig, 0);
    cvy_engine_start_step(rig.engine, &(StepControl){0.1f, 0x1p30f, 1, .requests_stop = true});
    ASSERT_OK(cvy_engine_finish_step(rig.engine, &outcome, &err));
    assert_true(outcome.skipped && outcome.stop);
    assert_true(rig_distance(rig_parameters(&rig, SLOT_VALUE), weights) == 0);
    assert_true(rig_distance(rig_statistics(&rig), statistics) == 0);
    outcome = rig_step(&rig, 0.1f);
    assert_false(outcome.skipped || outcome.stop);
    rig_destroy(&rig);
    convoy_model_destroy(model);
}

/* The head is larger than one slab, and its optimizer state is divided in the middle of a block of filters.
 */
static void a_large_divided_tensor_reads_back_and_scores_in_order(void **state) {
    (void)state;
    enum { WIDTH = 700, CLASSES = 3001, HEAD = 1 };
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("wide", 1, &model, &err));
    convoy_tensor x = unit(model, "c", NULL, convoy_model_input(model), WIDTH, 1);
    ASSERT_OK(convoy_model_finish(model, convoy_model_linear(model, "fc", x, CLASSES), &err));
    PlanRequest request = rig_request(model, 1);
    request.replicas = 3;
    request.strategy = UPDATE_SHARDED;
    request.evaluates = true;
    Values scores[2];
    for (int i = 0; i < 2; i++) {
        Rig rig = rig_create(i ? "cpu" : "reference", request);
        Values head[2];
        for (int copy = 0; copy < 2; copy++)
            head[copy] = (Values){malloc(sizeof(float[WIDTH][CLASSES])), WIDTH * CLASSES};
        ASSERT_OK(cvy_engine_read(rig.engine, HEAD, SLOT_VALUE, head[0].values, &err));
        ASSERT_OK(cvy_engine_write(rig.engine, HEAD, SLOT_OPTIMIZER0, head[0].values, &err));
        ASSERT_OK(cvy_engine_read(rig.engine, HEAD, SLOT_OPTIMIZER0, head[1].values, &err));
        assert_true(rig_distance(head[1], head[0]) == 0);
        scores[i] = (Values){malloc(sizeof(float[3][CLASSES])), 3 * CLASSES};
        rig_feed(&rig, 0);
        ASSERT_OK(cvy_engine_evaluate(rig.engine, scores[i].values, &err));
        rig_destroy(&rig);
    }
    assert_close("scores", 0, rig_distance(scores[1], scores[0]));
    convoy_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_layouts_match_one_device),
        cmocka_unit_test(rewritten_norm_gradients_match_unfused_ones),
        cmocka_unit_test(synchronized_batch_norm_matches_one_device_with_the_whole_batch),
        cmocka_unit_test(synchronized_batch_norm_takes_any_schedule_and_scope),
        cmocka_unit_test(uneven_chunks_weigh_by_their_size),
        cmocka_unit_test(compression_rounds_but_keeps_replicas_equal),
        cmocka_unit_test(an_overflow_moves_nothing_on_any_stage),
        cmocka_unit_test(a_large_divided_tensor_reads_back_and_scores_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
