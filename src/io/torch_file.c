#include "io/torch_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "io/torch_pickle.h"
#include "io/zip.h"

/* PyTorch does not compress, and weights hardly do. */
enum { MOST_INFLATION = 32, SMALL_MEMBER_BYTES = 16 << 20 };

#define RESAVE "load it in PyTorch and save it again with torch.save(model.state_dict(), PATH)"

typedef enum { FORM_NONE, FORM_ZIP, FORM_PICKLES, FORM_TAR } Form;

typedef struct {
    TorchContents contents;
    Zip *zip;
    const char *folder; /* of the members, with its slash */
    TorchStorage *loaded;
} Reader;

static Form form_of(const TensorFile *file) {
    unsigned char start[262] = "";
    if (pread(file->descriptor, start, sizeof start, 0) < 2)
        return FORM_NONE;
    if (memcmp(start, "PK\3\4", 4) == 0)
        return FORM_ZIP;
    /* The length of a safetensors header may begin with the same two bytes. */
    if (start[8] == '{' && !start[7])
        return FORM_NONE;
    if (start[0] == 0x80 && start[1] >= 2 && start[1] <= 5)
        return FORM_PICKLES;
    return memcmp(start + 257, "ustar", 5) == 0 ? FORM_TAR : FORM_NONE;
}

bool cvy_is_torch_file(const TensorFile *file) {
    return form_of(file) != FORM_NONE;
}

static convoy_status pass_on(const TensorFile *file, const convoy_error *problem, convoy_error *err) {
    if (problem->status == CONVOY_ERROR_UNSUPPORTED)
        return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                        "%s is a PyTorch zip file, and %s; run `make deps` and `make`, or give safetensors",
                        file->path, problem->message);
    return problem->status == CONVOY_ERROR_MEMORY ? CVY_OUT_OF_MEMORY(err)
                                                  : cvy_torch_damaged(file, problem->message, err);
}

static convoy_status read_member(const TensorFile *file, const char *prefix, const char *name, char **data,
                                 int64_t *size_bytes, convoy_error *err) {
    const Reader *reader = file->reader;
    char path[TORCH_MAX_NAME];
    snprintf(path, sizeof path, "%s%s%s", reader->folder, prefix, name);
    *size_bytes = cvy_zip_size(reader->zip, path);
    convoy_error problem;
    int64_t limit_bytes = cvy_max(SMALL_MEMBER_BYTES, file->size_bytes * MOST_INFLATION);
    return cvy_zip_read(reader->zip, path, limit_bytes, data, &problem) ? pass_on(file, &problem, err)
                                                                        : CONVOY_OK;
}

/* One storage is in memory at a time: the last, since all of a model's tensors may be views of it. */
static convoy_status load_storage(const TensorFile *file, TorchStorage *storage, convoy_error *err) {
    Reader *reader = file->reader;
    if (reader->loaded) {
        free((char *)reader->loaded->data);
        reader->loaded->data = NULL;
    }
    char *data;
    int64_t size_bytes;
    CVY_TRY(read_member(file, "data/", storage->key, &data, &size_bytes, err));
    if (size_bytes < storage->count * storage->width_bytes) {
        free(data);
        return cvy_torch_damaged(file, "a storage is shorter than it claims", err);
    }
    storage->data = data;
    reader->loaded = storage;
    return CONVOY_OK;
}

static convoy_status read_values(const TensorFile *file, const StoredTensor *tensor, float *values,
                                 convoy_error *err) {
    const Reader *reader = file->reader;
    TorchView view = reader->contents.views.items[tensor->offset];
    if (!view.storage->data)
        CVY_TRY(reader->zip ? load_storage(file, view.storage, err)
                            : cvy_torch_damaged(file, "a storage is missing", err));
    StoredTensor placed = *tensor;
    placed.data = view.storage->data + view.first * view.storage->width_bytes;
    cvy_stored_gather(&placed, values);
    return CONVOY_OK;
}

static convoy_status parse(const TensorFile *file, const char *data, int64_t size_bytes, Pickle *pickle,
                           convoy_error *err) {
    convoy_error problem;
    cvy_pickle_release(pickle);
    return cvy_pickle_parse(data, size_bytes, pickle, &problem) ? pass_on(file, &problem, err) : CONVOY_OK;
}

static convoy_status check_byte_order(const TensorFile *file, convoy_error *err) {
    char *order = NULL;
    int64_t length;
    bool is_big = read_member(file, "", "byteorder", &order, &length, NULL) == CONVOY_OK && length == 3;
    free(order);
    return is_big ? CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is from a big-endian machine; on this one, " RESAVE,
                             file->path)
                  : CONVOY_OK;
}

static convoy_status index_zip(TensorFile *file, Pickle *pickle, convoy_error *err) {
    Reader *reader = file->reader;
    convoy_error problem;
    if (cvy_zip_open(file->descriptor, &reader->zip, &problem) != CONVOY_OK)
        return pass_on(file, &problem, err);
    const char *name;
    for (int64_t i = 0; !reader->folder && (name = cvy_zip_name(reader->zip, i)); i++) {
        const char *slash = strchr(name, '/'), *base = slash ? slash + 1 : name;
        if (strcmp(base, "data.pkl") == 0)
            reader->folder = cvy_tensor_file_text(file, "%.*s", (int)(base - name), name);
    }
    if (!reader->folder)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s is a zip archive that torch.save did not write; unpack it, and name the weights in it",
            file->path);
    CVY_TRY(check_byte_order(file, err));
    char *data;
    int64_t size_bytes;
    CVY_TRY(read_member(file, "", "data.pkl", &data, &size_bytes, err));
    convoy_status status = parse(file, data, size_bytes, pickle, err);
    if (status == CONVOY_OK)
        status = cvy_torch_list_tensors(file, pickle, &reader->contents, err);
    free(data);
    return status;
}

/* Each storage is its count in 8 bytes and then its elements, in the order of `keys`. */
static convoy_status place_storages(TensorFile *file, const Pickle *keys, const char *at, const char *end,
                                    convoy_error *err) {
    const Reader *reader = file->reader;
    for (int64_t i = 0; i < keys->root->items.count; i++) {
        const PickleValue *key = cvy_pickle_item(keys, keys->root, i);
        char text[64] = "";
        if (key->kind == PICKLE_TEXT)
            memcpy(text, key->text, (size_t)cvy_min(key->integer, sizeof text - 1));
        TorchStorage *storage = cvy_torch_storage(&reader->contents, text);
        if (!storage || storage->count * storage->width_bytes + 8 > end - at ||
            memcmp(at, &storage->count, 8) != 0)
            return cvy_torch_damaged(file, "it ends too soon, or a storage is not where it should be", err);
        storage->data = at + 8;
        at += 8 + storage->count * storage->width_bytes;
    }
    return CONVOY_OK;
}

static convoy_status index_pickles(TensorFile *file, Pickle *pickle, convoy_error *err) {
    enum { MAGIC, PROTOCOL, SYSTEM, OBJECT, KEYS };
    static const char magic[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    Reader *reader = file->reader;
    const char *at;
    CVY_TRY(cvy_tensor_file_map(file, file->descriptor, file->size_bytes, &at, err));
    const char *end = at + file->size_bytes;
    if (!memmem(at, (size_t)cvy_min(file->size_bytes, 32), magic, sizeof magic - 1))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is a pickle that torch.save did not write; " RESAVE,
                        file->path);
    for (int part = MAGIC; part <= KEYS; part++, at += pickle->size_bytes) {
        CVY_TRY(parse(file, at, end - at, pickle, err));
        if (part == OBJECT)
            CVY_TRY(cvy_torch_list_tensors(file, pickle, &reader->contents, err));
    }
    return place_storages(file, pickle, at, end, err);
}

static void release(void *context) {
    Reader *reader = context;
    if (reader->loaded)
        free((char *)reader->loaded->data);
    cvy_zip_close(reader->zip);
    free(reader->contents.storages.items);
    free(reader->contents.views.items);
}

convoy_status cvy_torch_index(TensorFile *file, void *context, convoy_error *err) {
    (void)context;
    Form form = form_of(file);
    if (form == FORM_TAR)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s is a tar archive; unpack it, or if it is the format of PyTorch 0.1, " RESAVE,
                        file->path);
    if (!(file->reader = cvy_tensor_file_allocate(file, sizeof(Reader))))
        return CVY_OUT_OF_MEMORY(err);
    file->read = read_values;
    file->release = release;
    Pickle pickle = {0};
    convoy_status status =
        form == FORM_ZIP ? index_zip(file, &pickle, err) : index_pickles(file, &pickle, err);
    cvy_pickle_release(&pickle);
    return status;
}
