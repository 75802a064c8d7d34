/* Defines a small residual network with the model builder, and trains it on batches fed from C: horizontal
 * against vertical stripes. The first argument, if any, names a file for the weights. */
#include <stdio.h>
#include <stdlib.h>

#include <convoy/trainer.h>

enum { SIZE = 16, BATCH = 16, CLASSES = 2, STEPS = 30 };

static convoy_error err;

static void check(convoy_status status) {
    if (status != CONVOY_OK) {
        fprintf(stderr, "custom_network: %s\n", err.message);
        exit(1);
    }
}

static convoy_model *build_network(void) {
    convoy_model *model;
    check(convoy_model_create("stripes", SIZE, &model, &err));

    /* Layers are where a pipeline may be cut, and what recomputation repeats. */
    convoy_model_begin_layer(model, "stem");
    convoy_tensor x =
        convoy_model_conv(model, "conv1", convoy_model_input(model), 16, convoy_window_centered(3, 3, 1));
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "bn1", x));

    convoy_model_begin_layer(model, "block");
    convoy_tensor branch = convoy_model_conv(model, "conv2", x, 16, convoy_window_centered(3, 3, 1));
    branch = convoy_model_batch_norm(model, "bn2", branch);
    x = convoy_model_relu(model, convoy_model_residual(model, branch, x));

    convoy_model_begin_layer(model, "head");
    x = convoy_model_linear(model, "fc", convoy_model_global_avg_pool(model, x), CLASSES);
    check(convoy_model_finish(model, x, &err));
    return model;
}

static void draw_batch(uint8_t images[BATCH][SIZE][SIZE][3], int32_t labels[BATCH]) {
    for (int i = 0; i < BATCH; i++) {
        labels[i] = rand() % CLASSES;
        for (int y = 0; y < SIZE; y++)
            for (int x = 0; x < SIZE; x++)
                for (int channel = 0; channel < 3; channel++)
                    images[i][y][x][channel] = (uint8_t)((labels[i] ? x : y) % 2 * 127 + rand() % 128);
    }
}

int main(int argc, char **argv) {
    convoy_options *options;
    check(convoy_options_create(&options, &err));
    check(convoy_options_set(options, "batch", "16", &err));
    check(convoy_options_set(options, "lr", "0.05", &err));

    convoy_model *model = build_network();
    convoy_trainer_config config;
    convoy_trainer_config_init(&config, CONVOY_TASK_TRAIN, options);
    config.model = model;
    convoy_trainer *trainer;
    check(convoy_trainer_create(&config, &trainer, &err));

    for (int i = 0; i < STEPS; i++) {
        uint8_t images[BATCH][SIZE][SIZE][3];
        int32_t labels[BATCH];
        draw_batch(images, labels);
        convoy_step step;
        check(convoy_trainer_feed(trainer, images, labels, BATCH, &err));
        check(convoy_trainer_step(trainer, &step, &err));
        if (step.number % 10 == 0)
            printf("step %d: loss %.4f, %d of %d correct\n", (int)step.number, step.loss, (int)step.correct,
                   BATCH);
    }
    if (argc > 1)
        check(convoy_trainer_save(trainer, argv[1], &err));

    convoy_trainer_destroy(trainer);
    convoy_model_destroy(model);
    convoy_options_destroy(options);
    return 0;
}
