#include "io/tensor_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void *keep(TensorFile *file, void *data) {
    if (data && CVY_PUSH(file->kept, (KeptMemory){data}))
        return data;
    free(data);
    return NULL;
}

void *cvy_tensor_file_allocate(TensorFile *file, int64_t size_bytes) {
    return keep(file, calloc((size_t)size_bytes + 1, 1));
}

char *cvy_tensor_file_text(TensorFile *file, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : keep(file, text);
}

convoy_status cvy_tensor_file_map(TensorFile *file, int descriptor, int64_t size_bytes, const char **data,
                                  convoy_error *err) {
    *data = "";
    if (size_bytes == 0)
        return CONVOY_OK;
    if (!CVY_RESERVE(file->kept, file->kept.count + 1))
        return CVY_OUT_OF_MEMORY(err);
    void *mapped = mmap(NULL, (size_t)size_bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapped == MAP_FAILED)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot map %s: %s; copy it to a local disk", file->path,
                        strerror(errno));
    file->kept.items[file->kept.count++] = (KeptMemory){mapped, size_bytes};
    *data = mapped;
    return CONVOY_OK;
}

convoy_status cvy_tensor_file_note(TensorFile *file, const char *key, const char *value, convoy_error *err) {
    if (!value)
        return CONVOY_OK;
    MetadataEntry entry = {key, cvy_tensor_file_text(file, "%s", value)};
    return entry.value && CVY_PUSH(file->metadata, entry) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

const char *cvy_tensor_file_lookalike(const TensorFile *file, const char *otherwise) {
    char start[8] = "";
    if (pread(file->descriptor, start, sizeof start, 0) <= 0)
        return "it is empty";
    if (memcmp(start, "version ", 8) == 0)
        return "it is a Git LFS pointer";
    return start[0] == '<' && start[7] ? "it is a web page" : otherwise;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

static convoy_status open_file(TensorFile *file, TensorIndexer *index, void *context, convoy_error *err) {
    struct stat facts;
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot read %s: %s; check the path", file->path,
                        strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is %s; name a file", file->path,
                        S_ISDIR(facts.st_mode) ? "a folder" : "not an ordinary file");
    file->size_bytes = facts.st_size;
    if (!CVY_RESERVE(file->tensors, 1))
        return CVY_OUT_OF_MEMORY(err);
    CVY_TRY(index(file, context, err));
    StoredTensor *tensors = file->tensors.items;
    qsort(tensors, (size_t)file->tensors.count, sizeof *tensors, by_name);
    for (int64_t i = 1; i < file->tensors.count; i++)
        if (by_name(&tensors[i - 1], &tensors[i]) == 0)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s is damaged (tensor %.200s is listed twice); get a whole copy", file->path,
                            tensors[i].name);
    return CONVOY_OK;
}

convoy_status cvy_tensor_file_open(const char *path, TensorIndexer *index, void *context, TensorFile **out,
                                   convoy_error *err) {
    *out = NULL;
    TensorFile *file = calloc(1, sizeof *file);
    if (!file)
        return CVY_OUT_OF_MEMORY(err);
    file->descriptor = -1;
    file->path = cvy_tensor_file_text(file, "%s", path);
    convoy_status status = file->path ? open_file(file, index, context, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        *out = file;
    else
        cvy_tensor_file_close(file);
    return status;
}

void cvy_tensor_file_close(TensorFile *file) {
    if (!file)
        return;
    if (file->release)
        file->release(file->reader);
    if (file->descriptor >= 0)
        close(file->descriptor);
    for (int64_t i = 0; i < file->kept.count; i++)
        if (file->kept.items[i].mapped_bytes)
            munmap(file->kept.items[i].data, (size_t)file->kept.items[i].mapped_bytes);
        else
            free(file->kept.items[i].data);
    free(file->kept.items);
    free(file->metadata.items);
    free(file->tensors.items);
    free(file);
}

const StoredTensor *cvy_tensor_file_find(const TensorFile *file, const char *name) {
    StoredTensor key = {.name = name};
    return bsearch(&key, file->tensors.items, (size_t)file->tensors.count, sizeof key, by_name);
}

const char *cvy_tensor_file_metadata(const TensorFile *file, const char *key) {
    for (int64_t i = 0; i < file->metadata.count; i++)
        if (strcmp(file->metadata.items[i].key, key) == 0)
            return file->metadata.items[i].value;
    return NULL;
}

convoy_status cvy_tensor_file_read(const TensorFile *file, const StoredTensor *tensor, float *values,
                                   convoy_error *err) {
    if (tensor->type == STORED_OTHER)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s: tensor %.200s has a type that convoy does not read; save it as F32, F16 or BF16",
                        file->path, tensor->name);
    if (!tensor->data)
        return file->read(file, tensor, values, err);
    cvy_stored_gather(tensor, values);
    return CONVOY_OK;
}
