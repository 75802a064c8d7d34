#include "io/safetensors.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/dtype.h"
#include "base/sizes.h"
#include "io/checksum.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are read and written without swapping");

enum { BLOCK_BYTES = 1 << 16 };

static const struct {
    const char *name;
    int64_t bytes;
} types[] = {
    [STORED_F32] = {"F32", 4}, [STORED_F16] = {"F16", 2}, [STORED_BF16] = {"BF16", 2},
    [STORED_F64] = {"F64", 8}, [STORED_I64] = {"I64", 8}, [STORED_I32] = {"I32", 4},
    [STORED_U32] = {"U32", 4}, [STORED_OTHER] = {"", 0},
};

static convoy_status damaged(const TensorFile *file, const char *problem, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged or not a safetensors file (%s); get a whole copy",
                    file->path, problem);
}

/* What people give in place of a safetensors file. */
static convoy_status refuse_lookalike(const TensorFile *file, const char start[9], convoy_error *err) {
    if (memcmp(start, "PK\3\4", 4) == 0 || (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5))
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s is a PyTorch pickle (.pth), which convoy does not read; convert it with: python -c "
            "\"import sys, torch, safetensors.torch as s; w = torch.load(sys.argv[1], "
            "map_location='cpu', weights_only=True); s.save_file({k: v.contiguous() for k, v in "
            "w.get('state_dict', w.get('model', w)).items()}, 'weights.safetensors')\" '%s'",
            file->path, file->path);
    if (memcmp(start, "version ", 8) == 0)
        return damaged(file, "it is a Git LFS pointer", err);
    return damaged(file, start[0] == '<' ? "it is a web page" : "it has no valid header", err);
}

static convoy_status read_header(TensorFile *file, int64_t *data_offset, convoy_error *err) {
    char start[9] = "";
    CVY_TRY(cvy_file_read_at(file->descriptor, file->path, 0, start, cvy_min(9, file->size_bytes), err));
    uint64_t length;
    memcpy(&length, start, sizeof length);
    if (start[8] != '{' || length > JSON_MAX_BYTES)
        return refuse_lookalike(file, start, err);
    *data_offset = 8 + (int64_t)length;
    if (*data_offset > file->size_bytes)
        return damaged(file, "it ends inside its header", err);
    char *text = malloc(length + 1);
    if (!text)
        return CVY_OUT_OF_MEMORY(err);
    convoy_error problem;
    convoy_status status = cvy_file_read_at(file->descriptor, file->path, 8, text, (int64_t)length, err);
    if (status == CONVOY_OK && cvy_json_parse(text, length, &file->header, &problem) != CONVOY_OK)
        status = damaged(file, problem.message, err);
    free(text);
    return status;
}

static bool is_count_list(const JsonValue *list, int64_t least, int64_t most) {
    if (!list || list->kind != JSON_ARRAY || list->count < least || list->count > most)
        return false;
    for (int64_t i = 0; i < list->count; i++)
        if (list->items[i].kind != JSON_NUMBER || !list->items[i].is_integer || list->items[i].integer < 0)
            return false;
    return true;
}

/* NULL, or what is wrong with the entry. */
static const char *read_entry(const JsonValue *entry, int64_t data_offset, int64_t data_bytes,
                              StoredTensor *tensor) {
    const JsonValue *shape = cvy_json_get(entry, "shape"), *offsets = cvy_json_get(entry, "data_offsets");
    const char *type = cvy_json_get_string(entry, "dtype", NULL);
    if (!type || !is_count_list(shape, 0, SAFETENSORS_MAX_RANK) || !is_count_list(offsets, 2, 2))
        return "lacks a valid type, shape or offsets";
    *tensor = (StoredTensor){.name = entry->key, .rank = (int)shape->count, .count = 1};
    while (tensor->type < STORED_OTHER && strcmp(types[tensor->type].name, type) != 0)
        tensor->type++;
    for (int i = 0; i < tensor->rank; i++) {
        tensor->shape[i] = shape->items[i].integer;
        if (!cvy_checked_multiply(tensor->count, tensor->shape[i], &tensor->count))
            return "is too large";
    }
    int64_t begin = offsets->items[0].integer, end = offsets->items[1].integer, size_bytes;
    if (!cvy_checked_multiply(tensor->count, types[tensor->type].bytes, &size_bytes) || begin > end ||
        (tensor->type != STORED_OTHER && size_bytes != end - begin))
        return "has a size that does not match its shape";
    if (end > data_bytes)
        return "lies past the end of the file, which was cut short";
    tensor->offset = data_offset + begin;
    return NULL;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

static int by_offset(const void *a, const void *b) {
    const StoredTensor *first = a, *second = b;
    if (first->offset != second->offset)
        return first->offset < second->offset ? -1 : 1;
    return (first->count > second->count) - (first->count < second->count);
}

static convoy_status refuse_tensor(const TensorFile *file, const char *name, const char *fault,
                                   convoy_error *err) {
    char problem[300];
    snprintf(problem, sizeof problem, "tensor %.200s %s", name, fault);
    return damaged(file, problem, err);
}

static convoy_status index_tensors(TensorFile *file, int64_t data_offset, convoy_error *err) {
    StoredTensor *tensors = file->tensors = calloc((size_t)file->header->count + 1, sizeof *tensors);
    if (!tensors)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < file->header->count; i++) {
        const JsonValue *entry = &file->header->items[i];
        if (strcmp(entry->key, "__metadata__") == 0)
            continue;
        const char *fault =
            read_entry(entry, data_offset, file->size_bytes - data_offset, &tensors[file->tensor_count++]);
        if (fault)
            return refuse_tensor(file, entry->key, fault, err);
    }
    qsort(tensors, (size_t)file->tensor_count, sizeof *tensors, by_offset);
    for (int64_t i = 1; i < file->tensor_count; i++)
        if (tensors[i - 1].offset + tensors[i - 1].count * types[tensors[i - 1].type].bytes >
            tensors[i].offset)
            return refuse_tensor(file, tensors[i].name, "overlaps another", err);
    qsort(tensors, (size_t)file->tensor_count, sizeof *tensors, by_name);
    for (int64_t i = 1; i < file->tensor_count; i++)
        if (by_name(&tensors[i - 1], &tensors[i]) == 0)
            return refuse_tensor(file, tensors[i].name, "is listed twice", err);
    return CONVOY_OK;
}

static convoy_status open_file(TensorFile *file, convoy_error *err) {
    struct stat facts;
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot read %s: %s; check the path", file->path,
                        strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is %s; name a .safetensors file", file->path,
                        S_ISDIR(facts.st_mode) ? "a folder" : "not an ordinary file");
    file->size_bytes = facts.st_size;
    int64_t data_offset = 0;
    CVY_TRY(read_header(file, &data_offset, err));
    return index_tensors(file, data_offset, err);
}

convoy_status cvy_safetensors_open(const char *path, TensorFile **out, convoy_error *err) {
    *out = NULL;
    TensorFile *file = calloc(1, sizeof *file);
    if (!file)
        return CVY_OUT_OF_MEMORY(err);
    file->descriptor = -1;
    file->path = strdup(path);
    convoy_status status = file->path ? open_file(file, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        *out = file;
    else
        cvy_safetensors_close(file);
    return status;
}

void cvy_safetensors_close(TensorFile *file) {
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    cvy_json_destroy(file->header);
    free(file->tensors);
    free(file->path);
    free(file);
}

const StoredTensor *cvy_safetensors_find(const TensorFile *file, const char *name) {
    StoredTensor key = {.name = name};
    return bsearch(&key, file->tensors, (size_t)file->tensor_count, sizeof key, by_name);
}

const char *cvy_safetensors_metadata(const TensorFile *file, const char *key) {
    return cvy_json_get_string(cvy_json_get(file->header, "__metadata__"), key, NULL);
}

typedef union {
    uint16_t halves[BLOCK_BYTES / 2];
    int32_t integers[BLOCK_BYTES / 4];
    uint32_t naturals[BLOCK_BYTES / 4];
    int64_t longs[BLOCK_BYTES / 8];
    double doubles[BLOCK_BYTES / 8];
} TensorBlock;

static float widen(StoredType type, const TensorBlock *block, int64_t i) {
    switch (type) {
    case STORED_F16:
        return cvy_f16_to_float(block->halves[i]);
    case STORED_BF16:
        return cvy_bf16_to_float(block->halves[i]);
    case STORED_F64:
        return (float)block->doubles[i];
    case STORED_I64:
        return (float)block->longs[i];
    case STORED_I32:
        return (float)block->integers[i];
    default:
        return (float)block->naturals[i];
    }
}

convoy_status cvy_safetensors_read(const TensorFile *file, const StoredTensor *tensor, float *values,
                                   convoy_error *err) {
    if (tensor->type == STORED_OTHER)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s: tensor %.200s has type %.20s; save it as F32, F16 or BF16", file->path,
                        tensor->name,
                        cvy_json_get_string(cvy_json_get(file->header, tensor->name), "dtype", ""));
    int64_t width = types[tensor->type].bytes;
    if (tensor->type == STORED_F32)
        return cvy_file_read_at(file->descriptor, file->path, tensor->offset, values, tensor->count * width,
                                err);
    TensorBlock block;
    for (int64_t first = 0; first < tensor->count; first += BLOCK_BYTES / width) {
        int64_t count = cvy_min(BLOCK_BYTES / width, tensor->count - first);
        CVY_TRY(cvy_file_read_at(file->descriptor, file->path, tensor->offset + first * width, &block,
                                 count * width, err));
        for (int64_t i = 0; i < count; i++)
            values[first + i] = widen(tensor->type, &block, i);
    }
    return CONVOY_OK;
}

convoy_status cvy_safetensors_check_seal(const TensorFile *file, convoy_error *err) {
    const StoredTensor *seal = cvy_safetensors_find(file, SAFETENSORS_SEAL);
    uint32_t stored, computed = 0;
    if (!seal || seal->offset + (int64_t)sizeof stored != file->size_bytes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: it does not end in its checksum",
                        file->path);
    TensorBlock block;
    for (int64_t offset = 0; offset < seal->offset; offset += BLOCK_BYTES) {
        int64_t size_bytes = cvy_min(BLOCK_BYTES, seal->offset - offset);
        CVY_TRY(cvy_file_read_at(file->descriptor, file->path, offset, &block, size_bytes, err));
        computed = cvy_crc32c(computed, &block, (size_t)size_bytes);
    }
    CVY_TRY(cvy_file_read_at(file->descriptor, file->path, seal->offset, &stored, sizeof stored, err));
    if (stored != computed)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: its checksum does not match", file->path);
    return CONVOY_OK;
}

static int64_t stored_bytes(const StoredTensor *tensor) {
    int64_t size_bytes = types[tensor->type].bytes;
    for (int i = 0; i < tensor->rank; i++)
        size_bytes *= tensor->shape[i];
    return size_bytes;
}

static void put_entry(JsonWriter *json, const StoredTensor *tensor, int64_t *offset) {
    cvy_json_begin_object(json, tensor->name);
    cvy_json_put_string(json, "dtype", types[tensor->type].name);
    cvy_json_begin_array(json, "shape");
    for (int i = 0; i < tensor->rank; i++)
        cvy_json_put_integer(json, NULL, tensor->shape[i]);
    cvy_json_end_array(json);
    cvy_json_begin_array(json, "data_offsets");
    cvy_json_put_integer(json, NULL, *offset);
    cvy_json_put_integer(json, NULL, *offset += stored_bytes(tensor));
    cvy_json_end_array(json);
    cvy_json_end_object(json);
}

convoy_status cvy_safetensors_begin(const char *path, const StoredTensor *tensors, int64_t tensor_count,
                                    const MetadataEntry *metadata, int metadata_count, bool sealed,
                                    TensorWriter *writer, convoy_error *err) {
    *writer = (TensorWriter){.sealed = sealed};
    JsonWriter json = {0};
    cvy_json_begin_object(&json, NULL);
    cvy_json_begin_object(&json, "__metadata__");
    for (int i = 0; i < metadata_count; i++)
        if (metadata[i].value)
            cvy_json_put_unicode(&json, metadata[i].key, metadata[i].value);
    cvy_json_end_object(&json);
    int64_t wide_offset = 0, offset = 0;
    for (int64_t i = 0; i < tensor_count; i++)
        offset += types[tensors[i].type].bytes == 8 ? stored_bytes(&tensors[i]) : 0;
    for (int64_t i = 0; i < tensor_count; i++)
        put_entry(&json, &tensors[i], types[tensors[i].type].bytes == 8 ? &wide_offset : &offset);
    int64_t data_bytes = offset;
    if (sealed)
        put_entry(&json, &(StoredTensor){.name = SAFETENSORS_SEAL, .type = STORED_I32}, &offset);
    cvy_json_end_object(&json);
    char *text;
    CVY_TRY(cvy_json_finish(&json, &text, err));

    int64_t length = (int64_t)strlen(text), padded = cvy_round_up(length, 8);
    writer->missing_bytes = 8 + padded + data_bytes;
    convoy_status status = cvy_atomic_open(path, &writer->file, err);
    if (status == CONVOY_OK)
        status = cvy_safetensors_append(writer, &padded, sizeof padded, err);
    if (status == CONVOY_OK)
        status = cvy_safetensors_append(writer, text, length, err);
    if (status == CONVOY_OK)
        status = cvy_safetensors_append(writer, "       ", padded - length, err);
    free(text);
    if (status != CONVOY_OK)
        cvy_atomic_abandon(&writer->file);
    return status;
}

convoy_status cvy_safetensors_append(TensorWriter *writer, const void *data, int64_t size_bytes,
                                     convoy_error *err) {
    if (writer->sealed)
        writer->checksum = cvy_crc32c(writer->checksum, data, (size_t)size_bytes);
    writer->missing_bytes -= size_bytes;
    return cvy_atomic_write(&writer->file, data, size_bytes, err);
}

convoy_status cvy_safetensors_commit(TensorWriter *writer, convoy_error *err) {
    assert(writer->missing_bytes == 0);
    if (writer->sealed)
        CVY_TRY(cvy_atomic_write(&writer->file, &writer->checksum, sizeof writer->checksum, err));
    return cvy_atomic_commit(&writer->file, err);
}
