#include "fuzz/memory_file.h"
#include "io/torch_pickle.h"

static convoy_status list_tensors(TensorFile *file, void *pickle, convoy_error *err) {
    TorchContents contents = {0};
    convoy_status status = cvy_torch_list_tensors(file, pickle, &contents, err);
    free(contents.storages.items);
    free(contents.views.items);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Pickle pickle;
    if (cvy_pickle_parse((const char *)data, (int64_t)size, &pickle, NULL) == CONVOY_OK) {
        MemoryFile empty = memory_file(data, 0);
        TensorFile *file;
        cvy_tensor_file_open(empty.path, list_tensors, &pickle, &file, NULL);
        cvy_tensor_file_close(file);
        close(empty.descriptor);
    }
    cvy_pickle_release(&pickle);
    return 0;
}
