#include "models/onnx/messages.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"

/* The format's own limit. Larger weights lie in other files. */
#define MAX_MESSAGE_BYTES INT32_MAX
/* A message of nothing but empty nodes would take 60 times its size. */
enum { MOST_GROWTH = 8, SMALL_MESSAGE_BYTES = 128 << 20, EXTERNAL = 1 };

typedef struct {
    OnnxModel *model;
    int64_t allowance_bytes;
    /* The external file that was last asked for. */
    const char *location, *data;
    int64_t size_bytes;
} ModelReader;

convoy_status cvy_onnx_damaged(const TensorFile *file, const char *problem, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged or not an ONNX file (%s); get a whole copy",
                    file->path, problem);
}

const char *cvy_onnx_entry(OnnxEntry *const *entries, size_t count, const char *key) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(entries[i]->key, key) == 0)
            return entries[i]->value;
    return "";
}

/* What is freed is not given back, so the allowance bounds the time too. */
static void *allocate(void *context, size_t size_bytes) {
    ModelReader *reader = context;
    reader->allowance_bytes -= (int64_t)size_bytes + 16;
    return reader->allowance_bytes < 0 ? NULL : malloc(size_bytes);
}

static void deallocate(void *context, void *data) {
    (void)context;
    free(data);
}

static void release(void *context) {
    cvy__onnx__model__free_unpacked(((ModelReader *)context)->model, NULL);
}

convoy_status cvy_onnx_parse(TensorFile *file, OnnxModel **out, convoy_error *err) {
    if (file->size_bytes > MAX_MESSAGE_BYTES)
        return cvy_onnx_damaged(file, "it is over 2 GiB, which the format allows only as external data", err);
    ModelReader *reader = file->reader = cvy_tensor_file_allocate(file, sizeof *reader);
    if (!reader)
        return CVY_OUT_OF_MEMORY(err);
    reader->allowance_bytes = SMALL_MESSAGE_BYTES + MOST_GROWTH * file->size_bytes;
    file->release = release;
    size_t size_bytes = (size_t)file->size_bytes;
    void *bytes = mmap(NULL, size_bytes, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (bytes != MAP_FAILED) {
        ProtobufCAllocator allocator = {allocate, deallocate, reader};
        reader->model = cvy__onnx__model__unpack(&allocator, size_bytes, bytes);
        munmap(bytes, size_bytes);
    } else if (size_bytes) {
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot map %s: %s; copy it to a local disk", file->path,
                        strerror(errno));
    }
    *out = reader->model;
    if (reader->allowance_bytes < 0)
        return cvy_onnx_damaged(file, "it would take over 8 times its size in memory", err);
    return reader->model && reader->model->graph
               ? CONVOY_OK
               : cvy_onnx_damaged(file, cvy_tensor_file_lookalike(file, "it holds no whole graph"), err);
}

/* The folder that a path's file really lies in, with its slash; NULL on failure. */
static char *real_folder(const char *path) {
    char *real = realpath(path, NULL);
    if (real)
        strrchr(real, '/')[1] = '\0';
    return real;
}

/* Links are followed, and must end in the model's folder: the one that was named, or the one that the model
 * itself is a link into, as in Hugging Face's cache. */
static convoy_status check_beside(const TensorFile *file, const char *folder, const char *path,
                                  convoy_error *err) {
    char *found = real_folder(path);
    if (!found)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "%s keeps its weights in %s: %s; copy that file along with it",
                        file->path, path, strerror(errno));
    char *named = realpath(folder, NULL), *linked = real_folder(file->path);
    bool is_beside = (named && strncmp(found, named, strlen(named)) == 0 &&
                      (found[strlen(named)] == '/' || strcmp(named, "/") == 0)) ||
                     (linked && strcmp(found, linked) == 0);
    free(found);
    free(named);
    free(linked);
    return is_beside ? CONVOY_OK
                     : CVY_FAIL(err, CONVOY_ERROR_INPUT,
                                "%s keeps its weights in %s, which is outside its own folder; save it again "
                                "with its data beside it",
                                file->path, path);
}

static convoy_status map_external(TensorFile *file, const char *location, convoy_error *err) {
    ModelReader *reader = file->reader;
    if (reader->location && strcmp(reader->location, location) == 0)
        return CONVOY_OK;
    const char *slash = strrchr(file->path, '/');
    const char *folder =
        slash ? cvy_tensor_file_text(file, "%.*s", (int)(slash - file->path) + 1, file->path) : "./";
    const char *path =
        folder ? cvy_tensor_file_text(file, "%s%s", location[0] == '/' ? "" : folder, location) : NULL;
    if (!path)
        return CVY_OUT_OF_MEMORY(err);
    CVY_TRY(check_beside(file, folder, path, err));
    struct stat facts;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    convoy_status status =
        descriptor >= 0 && fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode)
            ? cvy_tensor_file_map(file, descriptor, reader->size_bytes = facts.st_size, &reader->data, err)
            : CVY_FAIL(err, CONVOY_ERROR_IO,
                       "%s keeps its weights in %s, which is no readable file; copy it again", file->path,
                       path);
    if (descriptor >= 0)
        close(descriptor);
    reader->location = location;
    return status;
}

static convoy_status find_external(TensorFile *file, const OnnxTensor *tensor, ProtobufCBinaryData *bytes,
                                   convoy_error *err) {
    const ModelReader *reader = file->reader;
    const char *location = cvy_onnx_entry(tensor->external_data, tensor->n_external_data, "location");
    CVY_TRY(map_external(file, location, err));
    int64_t offset =
        strtoll(cvy_onnx_entry(tensor->external_data, tensor->n_external_data, "offset"), NULL, 10);
    if (offset < 0 || offset > reader->size_bytes || (int64_t)bytes->len > reader->size_bytes - offset)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%.200s ends before tensor %.200s of %s; get a whole copy",
                        location, tensor->name, file->path);
    bytes->data = (uint8_t *)reader->data + offset;
    return CONVOY_OK;
}

/* Bytes and booleans are widened, and so are 16-bit values that were written as integers narrowed. */
static const char *repack(TensorFile *file, const OnnxTensor *tensor, const uint8_t *raw, int64_t count) {
    int32_t *integers = cvy_tensor_file_allocate(file, count * 4);
    for (int64_t i = 0; integers && i < count; i++)
        if (raw)
            integers[i] = tensor->data_type == ONNX_INT8 && raw[i] > 127 ? raw[i] - 256 : raw[i];
        else
            memcpy((char *)integers + 2 * i, &tensor->int32_data[i], 2);
    return (const char *)integers;
}

convoy_status cvy_onnx_view(TensorFile *file, const OnnxTensor *tensor, StoredTensor *view,
                            convoy_error *err) {
    const struct {
        int onnx;
        StoredType type;
        int64_t raw_bytes;
        const void *list;
        size_t count;
    } forms[] = {
        {ONNX_FLOAT, STORED_F32, 4, tensor->float_data, tensor->n_float_data},
        {ONNX_DOUBLE, STORED_F64, 8, tensor->double_data, tensor->n_double_data},
        {ONNX_INT64, STORED_I64, 8, tensor->int64_data, tensor->n_int64_data},
        {ONNX_INT32, STORED_I32, 4, tensor->int32_data, tensor->n_int32_data},
        {ONNX_FLOAT16, STORED_F16, 2, tensor->int32_data, tensor->n_int32_data},
        {ONNX_BFLOAT16, STORED_BF16, 2, tensor->int32_data, tensor->n_int32_data},
        {ONNX_BOOL, STORED_I32, 1, tensor->int32_data, tensor->n_int32_data},
        {ONNX_UINT8, STORED_I32, 1, tensor->int32_data, tensor->n_int32_data},
        {ONNX_INT8, STORED_I32, 1, tensor->int32_data, tensor->n_int32_data},
    };
    int form = 0;
    while (form < CVY_COUNT_OF(forms) && forms[form].onnx != tensor->data_type)
        form++;
    *view = (StoredTensor){.type = STORED_OTHER};
    if (form == CVY_COUNT_OF(forms) || tensor->n_dims > STORED_MAX_RANK)
        return CONVOY_OK;
    *view = (StoredTensor){.type = forms[form].type, .rank = (int)tensor->n_dims};
    for (int axis = 0; axis < view->rank; axis++)
        view->shape[axis] = tensor->dims[axis];
    bool is_whole = cvy_stored_make_dense(view), is_external = tensor->data_location == EXTERNAL;
    int64_t width = forms[form].raw_bytes;
    ProtobufCBinaryData raw = tensor->raw_data;
    if (is_whole && is_external) {
        raw.len = (size_t)(view->count * width);
        CVY_TRY(find_external(file, tensor, &raw, err));
    }
    if (!is_whole ||
        (int64_t)(raw.len ? raw.len : forms[form].count * (size_t)width) != view->count * width ||
        (is_external && width == 1)) {
        char problem[300];
        snprintf(problem, sizeof problem, "the data of tensor %.200s do not match its shape", tensor->name);
        return cvy_onnx_damaged(file, problem, err);
    }
    view->data = view->count == 0 ? "" : raw.len ? (const char *)raw.data : forms[form].list;
    if (width == (raw.len ? 1 : 2))
        view->data = repack(file, tensor, raw.len ? raw.data : NULL, view->count);
    return view->data ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}
