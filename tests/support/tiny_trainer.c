#include "support/tiny_trainer.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>

#include "io/safetensors.h"
#include "ir/model.h"
#include "support/check.h"

convoy_options *options_from(const char *words) {
    convoy_error err;
    convoy_options *options;
    ASSERT_OK(convoy_options_create(&options, &err));
    char copy[1024], *rest;
    snprintf(copy, sizeof copy, "%s", words);
    for (char *value = strtok_r(copy, " ", &rest); value; value = strtok_r(NULL, " ", &rest)) {
        const char *name = strsep(&value, "=");
        ASSERT_OK(convoy_options_set(options, name, value, &err));
    }
    return options;
}

Tiny tiny_create(void) {
    convoy_error err;
    Tiny tiny = {.folder = "/tmp/convoy-tiny-XXXXXX"};
    assert_non_null(mkdtemp(tiny.folder));
    ASSERT_OK(convoy_model_create("tiny", TINY_SIDE, &tiny.model, &err));
    convoy_model *model = tiny.model;
    convoy_model_begin_layer(model, "first");
    convoy_tensor x = convoy_model_input(model);
    x = convoy_model_conv(model, "conv1", x, 4, convoy_window_centered(3, 3, 1));
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "bn1", x));
    convoy_model_begin_layer(model, "second");
    x = convoy_model_conv(model, "conv2", x, 5, convoy_window_centered(3, 3, 2));
    x = convoy_model_global_avg_pool(model, convoy_model_batch_norm(model, "bn2", x));
    ASSERT_OK(convoy_model_finish(model, convoy_model_linear(model, "fc", x, TINY_CLASSES), &err));
    return tiny;
}

convoy_status tiny_start(Tiny *tiny, convoy_task task, convoy_error *err, const char *words, ...) {
    char text[1024] = "device=cpu threads=1 ";
    va_list arguments;
    va_start(arguments, words);
    vsnprintf(text + strlen(text), sizeof text - strlen(text), words, arguments);
    va_end(arguments);
    convoy_options *options = options_from(text);
    convoy_trainer_config config;
    convoy_trainer_config_init(&config, task, options);
    config.model = tiny->model;
    convoy_trainer_destroy(tiny->trainer);
    convoy_status status = convoy_trainer_create(&config, &tiny->trainer, err);
    convoy_options_destroy(options);
    return status;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void tiny_destroy(Tiny *tiny) {
    convoy_trainer_destroy(tiny->trainer);
    convoy_model_destroy(tiny->model);
    assert_int_equal(nftw(tiny->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

int64_t tiny_parameters(Tiny *tiny, float *values, int64_t capacity) {
    convoy_error err;
    char path[128];
    snprintf(path, sizeof path, "%s/saved.safetensors", tiny->folder);
    ASSERT_OK(convoy_trainer_save(tiny->trainer, path, &err));
    TensorFile *file;
    ASSERT_OK(cvy_safetensors_open(path, &file, &err));
    int64_t count = 0;
    for (int i = 0; i < cvy_model_variable_count(tiny->model); i++) {
        const Variable *variable = cvy_model_variable(tiny->model, i);
        if (!cvy_variable_is_parameter(variable))
            continue;
        assert_true(count + variable->count <= capacity);
        ASSERT_OK(
            cvy_tensor_file_read(file, cvy_tensor_file_find(file, variable->name), values + count, &err));
        count += variable->count;
    }
    cvy_tensor_file_close(file);
    return count;
}
