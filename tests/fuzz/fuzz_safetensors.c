#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/target.h"
#include "io/safetensors.h"
#include "weights/run_state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int descriptor = memfd_create("input", 0);
    if (descriptor < 0 || write(descriptor, data, size) != (ssize_t)size)
        abort();
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    TensorFile *file;
    if (cvy_safetensors_open(path, &file, NULL) == CONVOY_OK) {
        for (int64_t i = 0; i < file->tensor_count; i++) {
            const StoredTensor *tensor = &file->tensors[i];
            if (tensor->type == STORED_OTHER)
                continue;
            float *values = malloc((size_t)tensor->count * sizeof *values + 1);
            if (cvy_safetensors_find(file, tensor->name) != tensor ||
                cvy_safetensors_read(file, tensor, values, NULL) != CONVOY_OK)
                abort();
            free(values);
        }
        RunState state;
        cvy_run_state_parse(cvy_safetensors_metadata(file, "convoy.state"), &state);
        cvy_safetensors_check_seal(file, NULL);
        cvy_safetensors_close(file);
    }
    close(descriptor);
    return 0;
}
