#include "io/safetensors.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "io/checksum.h"

enum { BLOCK_BYTES = 1 << 16 };

static const char *const type_names[] = {
    [STORED_F32] = "F32", [STORED_F16] = "F16", [STORED_BF16] = "BF16", [STORED_F64] = "F64",
    [STORED_I64] = "I64", [STORED_I32] = "I32", [STORED_U32] = "U32",
};

static int64_t stored_bytes(const StoredTensor *tensor) {
    int64_t size_bytes = cvy_stored_type_bytes(tensor->type);
    for (int i = 0; i < tensor->rank; i++)
        size_bytes *= tensor->shape[i];
    return size_bytes;
}

static convoy_status damaged(const TensorFile *file, const char *problem, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged or not a safetensors file (%s); get a whole copy",
                    file->path, problem);
}

static convoy_status read_header(TensorFile *file, JsonValue **header, int64_t *data_offset,
                                 convoy_error *err) {
    char start[9] = "";
    CVY_TRY(cvy_file_read_at(file->descriptor, file->path, 0, start, cvy_min(9, file->size_bytes), err));
    uint64_t length;
    memcpy(&length, start, sizeof length);
    if (start[8] != '{' || length > JSON_MAX_BYTES)
        return damaged(file, cvy_tensor_file_lookalike(file, "it has no valid header"), err);
    *data_offset = 8 + (int64_t)length;
    if (*data_offset > file->size_bytes)
        return damaged(file, "it ends inside its header", err);
    char *text = malloc(length + 1);
    if (!text)
        return CVY_OUT_OF_MEMORY(err);
    convoy_error problem;
    convoy_status status = cvy_file_read_at(file->descriptor, file->path, 8, text, (int64_t)length, err);
    if (status == CONVOY_OK && cvy_json_parse(text, length, header, &problem) != CONVOY_OK)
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
    if (!type || !is_count_list(shape, 0, STORED_MAX_RANK) || !is_count_list(offsets, 2, 2))
        return "lacks a valid type, shape or offsets";
    *tensor = (StoredTensor){.name = entry->key, .rank = (int)shape->count};
    while (tensor->type < STORED_OTHER && strcmp(type_names[tensor->type], type) != 0)
        tensor->type++;
    for (int i = 0; i < tensor->rank; i++)
        tensor->shape[i] = shape->items[i].integer;
    if (!cvy_stored_make_dense(tensor))
        return "is too large";
    int64_t begin = offsets->items[0].integer, end = offsets->items[1].integer;
    if (begin > end || (tensor->type != STORED_OTHER && stored_bytes(tensor) != end - begin))
        return "has a size that does not match its shape";
    if (end > data_bytes)
        return "lies past the end of the file, which was cut short";
    tensor->offset = data_offset + begin;
    return NULL;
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

static convoy_status list_entries(TensorFile *file, const JsonValue *header, int64_t data_offset,
                                  convoy_error *err) {
    const JsonValue *metadata = cvy_json_get(header, "__metadata__");
    for (int64_t i = 0; metadata && metadata->kind == JSON_OBJECT && i < metadata->count; i++)
        if (!CVY_PUSH(file->metadata, (MetadataEntry){metadata->items[i].key, metadata->items[i].string}))
            return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < header->count; i++) {
        const JsonValue *entry = &header->items[i];
        if (strcmp(entry->key, "__metadata__") == 0)
            continue;
        StoredTensor tensor;
        const char *fault = read_entry(entry, data_offset, file->size_bytes - data_offset, &tensor);
        if (fault)
            return refuse_tensor(file, entry->key, fault, err);
        if (!CVY_PUSH(file->tensors, tensor))
            return CVY_OUT_OF_MEMORY(err);
    }
    StoredTensor *tensors = file->tensors.items;
    qsort(tensors, (size_t)file->tensors.count, sizeof *tensors, by_offset);
    for (int64_t i = 1; i < file->tensors.count; i++)
        if (tensors[i - 1].offset + stored_bytes(&tensors[i - 1]) > tensors[i].offset)
            return refuse_tensor(file, tensors[i].name, "overlaps another", err);
    return CONVOY_OK;
}

static convoy_status read_values(const TensorFile *file, const StoredTensor *tensor, float *values,
                                 convoy_error *err) {
    int64_t width = cvy_stored_type_bytes(tensor->type);
    if (tensor->type == STORED_F32)
        return cvy_file_read_at(file->descriptor, file->path, tensor->offset, values, tensor->count * width,
                                err);
    char block[BLOCK_BYTES];
    for (int64_t first = 0; first < tensor->count; first += BLOCK_BYTES / width) {
        int64_t count = cvy_min(BLOCK_BYTES / width, tensor->count - first);
        CVY_TRY(cvy_file_read_at(file->descriptor, file->path, tensor->offset + first * width, block,
                                 count * width, err));
        for (int64_t i = 0; i < count; i++)
            values[first + i] = (float)cvy_stored_load(tensor->type, block, i);
    }
    return CONVOY_OK;
}

static void release_header(void *header) {
    cvy_json_destroy(header);
}

convoy_status cvy_safetensors_index(TensorFile *file, void *context, convoy_error *err) {
    (void)context;
    JsonValue *header = NULL;
    int64_t data_offset = 0;
    CVY_TRY(read_header(file, &header, &data_offset, err));
    file->reader = header;
    file->read = read_values;
    file->release = release_header;
    return list_entries(file, header, data_offset, err);
}

convoy_status cvy_safetensors_open(const char *path, TensorFile **out, convoy_error *err) {
    return cvy_tensor_file_open(path, cvy_safetensors_index, NULL, out, err);
}

convoy_status cvy_safetensors_check_seal(const TensorFile *file, convoy_error *err) {
    const StoredTensor *seal = cvy_tensor_file_find(file, SAFETENSORS_SEAL);
    uint32_t stored, computed = 0;
    if (!seal || seal->offset + (int64_t)sizeof stored != file->size_bytes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: it does not end in its checksum",
                        file->path);
    char block[BLOCK_BYTES];
    for (int64_t offset = 0; offset < seal->offset; offset += BLOCK_BYTES) {
        int64_t size_bytes = cvy_min(BLOCK_BYTES, seal->offset - offset);
        CVY_TRY(cvy_file_read_at(file->descriptor, file->path, offset, block, size_bytes, err));
        computed = cvy_crc32c(computed, block, (size_t)size_bytes);
    }
    CVY_TRY(cvy_file_read_at(file->descriptor, file->path, seal->offset, &stored, sizeof stored, err));
    if (stored != computed)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: its checksum does not match", file->path);
    return CONVOY_OK;
}

static void put_entry(JsonWriter *json, const StoredTensor *tensor, int64_t *offset) {
    cvy_json_begin_object(json, tensor->name);
    cvy_json_put_string(json, "dtype", type_names[tensor->type]);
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
        offset += cvy_stored_type_bytes(tensors[i].type) == 8 ? stored_bytes(&tensors[i]) : 0;
    for (int64_t i = 0; i < tensor_count; i++)
        put_entry(&json, &tensors[i], cvy_stored_type_bytes(tensors[i].type) == 8 ? &wide_offset : &offset);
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
