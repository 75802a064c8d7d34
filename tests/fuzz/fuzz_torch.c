/* PyTorch's files, zip and older, up to their values and their match with a model. */
#include "fuzz/memory_file.h"
#include "weights/match.h"
#include "weights/weights_file.h"

enum { MOST_VALUES = 1 << 12 };

static void match_with_a_model(const TensorFile *file) {
    convoy_model *model;
    if (convoy_model_create("tiny", 1, &model, NULL) != CONVOY_OK)
        abort();
    convoy_tensor x =
        convoy_model_conv(model, "0", convoy_model_input(model), 4, convoy_window_centered(3, 3, 1));
    x = convoy_model_linear(model, "3", convoy_model_batch_norm(model, "1", x), 2);
    WeightsMatch match;
    if (convoy_model_finish(model, x, NULL) != CONVOY_OK ||
        cvy_weights_match(file, model, &match, NULL) != CONVOY_OK)
        abort();
    cvy_weights_match_release(&match);
    convoy_model_destroy(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    MemoryFile input = memory_file(data, size);
    TensorFile *file;
    if (cvy_weights_open(input.path, 0, NULL, &file, NULL) == CONVOY_OK) {
        float values[MOST_VALUES];
        for (int64_t i = 0; i < file->tensors.count; i++)
            if (file->tensors.items[i].count <= MOST_VALUES)
                cvy_tensor_file_read(file, &file->tensors.items[i], values, NULL);
        match_with_a_model(file);
    }
    cvy_tensor_file_close(file);
    close(input.descriptor);
    return 0;
}
