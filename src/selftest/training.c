/* A few training steps against the reference's, through the public interface. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "convoy/trainer.h"
#include "selftest/check.h"

enum { SIDE = 12, BATCH = 8, MOST_IMAGES = 2 * BATCH, CLASSES = 4, STEPS = 4 };

typedef struct {
    const char *name;
    Precision precision;
    int workers;
    const char *settings[3][2];
} TrainingCase;

static const TrainingCase cases[] = {
    {"fp32", PRECISION_FP32, 1},
    {"tf32", PRECISION_TF32, 1},
    {"bf16", PRECISION_BF16, 1},
    {"fp16", PRECISION_FP16, 1, {{"loss-scale", "256"}}},
    {"2 stages", PRECISION_FP32, 2, {{"stages", "2"}, {"chunks", "2"}, {"recompute", "always"}}},
    {"2 replicas", PRECISION_FP32, 2, {{"replicas", "2"}}},
    {"2 replicas, horovod",
     PRECISION_FP32,
     2,
     {{"replicas", "2"}, {"variable-update", "horovod"}, {"bucket-size", "1024"}}},
    {"2 replicas, sharded", PRECISION_FP32, 2, {{"replicas", "2"}, {"variable-update", "sharded"}}},
    {"2 replicas, parameter server",
     PRECISION_FP32,
     2,
     {{"replicas", "2"}, {"variable-update", "parameter_server"}}}};

typedef struct {
    double losses[STEPS], norms[STEPS];
    float scores[BATCH * CLASSES];
    bool used_nccl;
} TrainingTrace;

/* It has no ReLU and no maximum, so that no rounding can choose another branch than the reference's. */
static convoy_status build_smooth_model(convoy_model **out, convoy_error *err) {
    CVY_TRY(convoy_model_create("self-test", SIDE, out, err));
    convoy_model *model = *out;
    convoy_model_begin_layer(model, "stem");
    convoy_tensor x =
        convoy_model_conv(model, "c0", convoy_model_input(model), 8, convoy_window_centered(3, 3, 2));
    x = convoy_model_activation(model, convoy_model_batch_norm(model, "n0", x), "silu");
    convoy_model_begin_layer(model, "residual");
    convoy_tensor branch = convoy_model_conv(model, "c1", x, 8, convoy_window_centered(3, 3, 1));
    x = convoy_model_activation(
        model, convoy_model_add(model, convoy_model_batch_norm(model, "n1", branch), x), "silu");
    convoy_model_begin_layer(model, "head");
    convoy_tensor parts[] = {convoy_model_conv(model, "c2", x, 5, (convoy_window){1, 1, 2, -1, -1, 0, 0}),
                             convoy_model_avg_pool(model, x, convoy_window_centered(3, 3, 2))};
    x = convoy_model_global_avg_pool(model, convoy_model_concat(model, parts, 2));
    return convoy_model_finish(model, convoy_model_linear(model, "fc", x, CLASSES), err);
}

/* The first step is eager, the second is captured, and the rest are replayed with other rates and images. */
static convoy_status train(convoy_trainer *trainer, TrainingTrace *trace, convoy_error *err) {
    const convoy_trainer_info *info = convoy_trainer_describe(trainer);
    uint8_t images[MOST_IMAGES * SIDE * SIDE * 3];
    int32_t labels[MOST_IMAGES];
    Random random = cvy_random_stream(1, 0, 0);
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < MOST_IMAGES; i++)
            labels[i] = (int32_t)cvy_random_below(&random, CLASSES);
        for (int i = 0; i < CVY_COUNT_OF(images); i++)
            images[i] = (uint8_t)(cvy_random_below(&random, 128) + 40 * labels[i / (SIDE * SIDE * 3)]);
        convoy_step outcome;
        CVY_TRY(convoy_trainer_feed(trainer, images, labels, info->feed_images, err));
        CVY_TRY(convoy_trainer_step(trainer, &outcome, err));
        trace->losses[step] = outcome.loss;
        trace->norms[step] = outcome.gradient_norm;
    }
    trace->used_nccl = strcmp(info->transport, "nccl") == 0;
    return convoy_trainer_score(trainer, images, BATCH, trace->scores, err);
}

static convoy_status configure(const TrainingCase *one, const char *device, const char *gpus,
                               convoy_options *options, convoy_error *err) {
    bool is_reference = strcmp(device, "reference") == 0;
    const char *precision = cvy_precision_name(
        is_reference && one->precision == PRECISION_TF32 ? PRECISION_FP32 : one->precision);
    const char *const settings[][2] = {
        {"device", device},       {"gpu", gpus},        {"precision", precision},
        {"model", NULL},          {"image-size", NULL}, {"batch", "8"},
        {"steps", "4"},           {"threads", "1"},     {"lr", "0.3"},
        {"lr-schedule", "cosine"}};
    for (int i = 0; i < CVY_COUNT_OF(settings); i++)
        CVY_TRY(convoy_options_set(options, settings[i][0], settings[i][1], err));
    for (int i = 0; i < CVY_COUNT_OF(one->settings) && one->settings[i][0]; i++)
        CVY_TRY(convoy_options_set(options, one->settings[i][0], one->settings[i][1], err));
    return CONVOY_OK;
}

static convoy_status run_case(const SelfTest *test, const TrainingCase *one, const char *device,
                              const char *gpus, TrainingTrace *trace, convoy_error *err) {
    convoy_options *options = NULL;
    convoy_model *model = NULL;
    convoy_trainer *trainer = NULL;
    convoy_status status = convoy_options_copy(test->options, &options, err);
    if (status == CONVOY_OK)
        status = configure(one, device, gpus, options, err);
    if (status == CONVOY_OK)
        status = build_smooth_model(&model, err);
    convoy_trainer_config config;
    convoy_trainer_config_init(&config, CONVOY_TASK_TRAIN, options);
    config.model = model;
    if (status == CONVOY_OK)
        status = convoy_trainer_create(&config, &trainer, err);
    if (status == CONVOY_OK)
        status = train(trainer, trace, err);
    convoy_trainer_destroy(trainer);
    convoy_model_destroy(model);
    convoy_options_destroy(options);
    return status;
}

static void judge(const SelfTest *test, const char *name, Precision precision, const TrainingTrace *got,
                  const TrainingTrace *want) {
    /* Some ten roundings of the type, which four steps can add up. */
    double bound = precision == PRECISION_FP32 ? 1e-4 : precision == PRECISION_BF16 ? 4e-2 : 1e-2, worst = 0;
    for (int i = 0; i < 2 * STEPS + BATCH * CLASSES; i++) {
        int step = i / 2, score = i - 2 * STEPS;
        double actual = score >= 0 ? got->scores[score] : i % 2 ? got->norms[step] : got->losses[step];
        double expected = score >= 0 ? want->scores[score] : i % 2 ? want->norms[step] : want->losses[step];
        double error = fabs(actual - expected) / (fabs(expected) + (score >= 0));
        if (!(error <= bound)) {
            cvy_check_report(test, CONVOY_CHECK_FAILED, name, "%s step %d is %.8g, not %.8g",
                             score >= 0 ? "a score after"
                             : i % 2    ? "the gradient's norm in"
                                        : "the loss in",
                             score >= 0 ? STEPS : step + 1, actual, expected);
            return;
        }
        worst = fmax(worst, error);
    }
    bool replays = test->gpu_count && !test->config.no_graph && !test->asked->no_fuse;
    cvy_check_report(test, CONVOY_CHECK_PASSED, name, "%d steps%s, largest error %.1e", STEPS,
                     replays ? ", replayed as graphs" : "", worst);
}

static void check_case(const SelfTest *test, const TrainingCase *one, bool is_apart) {
    char name[96], gpus[32];
    snprintf(name, sizeof name, "%s%s", one->name,
             is_apart                              ? ", NCCL between GPUs"
             : test->gpu_count && one->workers > 1 ? ", one GPU"
                                                   : "");
    BackendConfig config;
    if (!cvy_check_precision(test, one->precision, name, &config))
        return;
    if (is_apart && (test->gpu_count < 2 || config.nccl == USE_NCCL_NEVER)) {
        cvy_check_report(test, CONVOY_CHECK_SKIPPED, name,
                         test->gpu_count < 2 ? "it needs two GPUs" : "NCCL is switched off");
        return;
    }
    snprintf(gpus, sizeof gpus, one->workers > 1 ? "%d,%d" : "%d", test->gpus[0], test->gpus[is_apart]);
    TrainingTrace got, want;
    convoy_error problem;
    if (run_case(test, one, "reference", NULL, &want, &problem) != CONVOY_OK ||
        run_case(test, one, test->backend->name, test->gpu_count ? gpus : NULL, &got, &problem) != CONVOY_OK)
        cvy_check_report(test, CONVOY_CHECK_FAILED, name, "%s", problem.message);
    else if (is_apart && !got.used_nccl)
        cvy_check_report(test, CONVOY_CHECK_SKIPPED, name, "this build has no NCCL");
    else
        judge(test, name, one->precision, &got, &want);
}

void cvy_check_training(const SelfTest *test) {
    for (const TrainingCase *one = cases; one < cases + CVY_COUNT_OF(cases); one++) {
        check_case(test, one, false);
        if (test->gpu_count && one->workers > 1)
            check_case(test, one, true);
    }
}
