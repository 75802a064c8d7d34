/* Replicas that see different images keep the same bits. It also runs under each MPI's launcher. */
#include "base/random.h"
#include "base/sizes.h"
#include "convoy/trainer.h"
#include "support/check.h"

enum { SIDE = 8, BATCH = 3, MOST_REPLICAS = 3 };

static convoy_trainer *create_trainer(convoy_cluster *cluster, const char *strategy, const char *replicas,
                                      const char *compression) {
    const char *const settings[][2] = {{"model", "resnet20"},
                                       {"image-size", "8"},
                                       {"classes", "5"},
                                       {"batch", "3"},
                                       {"threads", "1"},
                                       {"device", "cpu"},
                                       {"replicas", replicas},
                                       {"variable-update", strategy},
                                       {"lr", "0.01"},
                                       {"bucket-size", "200KiB"},
                                       {"compression", compression}};
    convoy_error err;
    convoy_options *options;
    ASSERT_OK(convoy_options_create(&options, &err));
    for (int i = 0; i < CVY_COUNT_OF(settings); i++)
        ASSERT_OK(convoy_options_set(options, settings[i][0], settings[i][1], &err));
    convoy_trainer_config config;
    convoy_trainer_config_init(&config, CONVOY_TASK_TRAIN, options);
    config.cluster = cluster;
    convoy_trainer *trainer;
    ASSERT_OK(convoy_trainer_create(&config, &trainer, &err));
    convoy_options_destroy(options);
    return trainer;
}

static void replicas_keep_the_same_bits(void **cluster) {
    static const char *const cases[][2] = {{"replicated", "none"},
                                           {"parameter_server", "none"},
                                           {"horovod", "none"},
                                           {"horovod", "bf16"},
                                           {"sharded", "none"}};
    const convoy_cluster_info *ranks = convoy_cluster_describe(*cluster);
    Random random = cvy_random_stream(1, (uint64_t)ranks->rank, 0);
    convoy_error err;
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        convoy_trainer *trainer =
            create_trainer(*cluster, cases[i][0], ranks->size > 1 ? "1" : "3", cases[i][1]);
        for (int step = 0; step < 2; step++) {
            uint8_t images[MOST_REPLICAS * BATCH * SIDE * SIDE * 3];
            int32_t labels[MOST_REPLICAS * BATCH];
            for (int j = 0; j < CVY_COUNT_OF(images); j++)
                images[j] = (uint8_t)cvy_random_next(&random);
            for (int j = 0; j < CVY_COUNT_OF(labels); j++)
                labels[j] = (int32_t)cvy_random_below(&random, 5);
            convoy_step outcome;
            bool agree = false;
            ASSERT_OK(convoy_trainer_feed(trainer, images, labels,
                                          convoy_trainer_describe(trainer)->feed_images, &err));
            ASSERT_OK(convoy_trainer_step(trainer, &outcome, &err));
            ASSERT_OK(convoy_trainer_replicas_agree(trainer, &agree, &err));
            assert_true(agree && !outcome.skipped && outcome.gradient_norm > 0);
        }
        convoy_trainer_destroy(trainer);
    }
}

static int join(void **cluster) {
    convoy_error err;
    return convoy_cluster_create(120, NULL, (convoy_cluster **)cluster, &err) != CONVOY_OK;
}

static int leave(void **cluster) {
    convoy_cluster_destroy(*cluster);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(replicas_keep_the_same_bits)};
    return cmocka_run_group_tests(tests, join, leave);
}
