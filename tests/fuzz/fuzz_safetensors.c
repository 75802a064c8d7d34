#include "fuzz/memory_file.h"
#include "io/safetensors.h"
#include "weights/run_state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    MemoryFile input = memory_file(data, size);
    TensorFile *file;
    if (cvy_safetensors_open(input.path, &file, NULL) == CONVOY_OK) {
        for (int64_t i = 0; i < file->tensors.count; i++) {
            const StoredTensor *tensor = &file->tensors.items[i];
            if (tensor->type == STORED_OTHER)
                continue;
            float *values = malloc((size_t)tensor->count * sizeof *values + 1);
            if (cvy_tensor_file_find(file, tensor->name) != tensor ||
                cvy_tensor_file_read(file, tensor, values, NULL) != CONVOY_OK)
                abort();
            free(values);
        }
        RunState state;
        cvy_run_state_parse(cvy_tensor_file_metadata(file, "convoy.state"), &state);
        cvy_safetensors_check_seal(file, NULL);
        cvy_tensor_file_close(file);
    }
    close(input.descriptor);
    return 0;
}
