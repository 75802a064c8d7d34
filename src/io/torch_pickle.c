#include "io/torch_pickle.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

typedef struct {
    TensorFile *file;
    const Pickle *pickle;
    TorchContents *contents;
    bool *is_visited; /* for each value, since containers may be shared or lead back to themselves */
    char name[TORCH_MAX_NAME];
} PickleWalk;

convoy_status cvy_torch_damaged(const TensorFile *file, const char *problem, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged or not a PyTorch file (%s); get a whole copy",
                    file->path, problem);
}

static const PickleValue *item(const PickleWalk *walk, const PickleValue *value, int64_t index) {
    return cvy_pickle_item(walk->pickle, value, index);
}

static int64_t count_at(const PickleWalk *walk, const PickleValue *list, int64_t index) {
    const PickleValue *value = item(walk, list, index);
    return value->kind == PICKLE_INTEGER ? value->integer : -1;
}

static bool is_call_of(const PickleWalk *walk, const PickleValue *value, const char *function) {
    const PickleValue *called = item(walk, value, 0);
    return value->kind == PICKLE_OBJECT && called->kind == PICKLE_GLOBAL &&
           cvy_pickle_is_text(item(walk, called, 1), function);
}

/* From ("storage", class, key, device, count). The key is NULL where that is not what it is. */
static TorchStorage storage_of(PickleWalk *walk, const PickleValue *persistent) {
    static const struct {
        const char *name;
        StoredType type;
        int64_t width_bytes;
    } classes[] = {
        {"FloatStorage", STORED_F32, 4},          {"HalfStorage", STORED_F16, 2},
        {"BFloat16Storage", STORED_BF16, 2},      {"DoubleStorage", STORED_F64, 8},
        {"LongStorage", STORED_I64, 8},           {"IntStorage", STORED_I32, 4},
        {"ShortStorage", STORED_OTHER, 2},        {"QInt32Storage", STORED_OTHER, 4},
        {"ComplexFloatStorage", STORED_OTHER, 8}, {"ComplexDoubleStorage", STORED_OTHER, 16},
    };
    const PickleValue *identifier = item(walk, persistent, 0), *key = item(walk, identifier, 2);
    TorchStorage storage = {.type = STORED_OTHER, .width_bytes = 1, .count = count_at(walk, identifier, 4)};
    for (int i = 0; i < CVY_COUNT_OF(classes); i++)
        if (cvy_pickle_is_text(item(walk, item(walk, identifier, 1), 1), classes[i].name))
            storage = (TorchStorage){NULL, classes[i].type, classes[i].width_bytes, storage.count};
    if (persistent->kind == PICKLE_PERSISTENT && cvy_pickle_is_text(item(walk, identifier, 0), "storage") &&
        key->kind == PICKLE_TEXT && key->integer < 64 && storage.count >= 0 && storage.count < INT64_MAX / 16)
        storage.key = cvy_tensor_file_text(walk->file, "%.*s", (int)key->integer, key->text);
    return storage;
}

static int by_key(const void *a, const void *b) {
    return strcmp(((const TorchStorage *)a)->key, ((const TorchStorage *)b)->key);
}

TorchStorage *cvy_torch_storage(const TorchContents *contents, const char *key) {
    return bsearch(&(TorchStorage){key}, contents->storages.items, (size_t)contents->storages.count,
                   sizeof(TorchStorage), by_key);
}

static convoy_status list_storages(PickleWalk *walk, convoy_error *err) {
    TorchContents *contents = walk->contents;
    if (!CVY_RESERVE(contents->storages, 1))
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < walk->pickle->values.count; i++) {
        TorchStorage storage = storage_of(walk, &walk->pickle->values.items[i]);
        if (storage.key && !CVY_PUSH(contents->storages, storage))
            return CVY_OUT_OF_MEMORY(err);
    }
    TorchStorage *storages = contents->storages.items;
    qsort(storages, (size_t)contents->storages.count, sizeof *storages, by_key);
    int64_t distinct = 0;
    for (int64_t i = 0; i < contents->storages.count; i++)
        if (distinct == 0 || by_key(&storages[distinct - 1], &storages[i]) != 0)
            storages[distinct++] = storages[i];
    contents->storages.count = distinct;
    return CONVOY_OK;
}

/* From (storage, first element, sizes, strides, ...). */
static convoy_status add_tensor(PickleWalk *walk, const PickleValue *arguments, convoy_error *err) {
    TensorFile *file = walk->file;
    if (file->tensors.count == TORCH_MAX_TENSORS)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds over %d tensors; save the model's state_dict alone", file->path,
                        TORCH_MAX_TENSORS);
    const char *key = storage_of(walk, item(walk, arguments, 0)).key;
    TorchView view = {key ? cvy_torch_storage(walk->contents, key) : NULL, count_at(walk, arguments, 1)};
    const PickleValue *sizes = item(walk, arguments, 2), *strides = item(walk, arguments, 3);
    StoredTensor tensor = {cvy_tensor_file_text(file, "%s", walk->name), .offset = file->tensors.count,
                           .rank = (int)cvy_min(sizes->items.count, STORED_MAX_RANK)};
    for (int axis = 0; axis < tensor.rank; axis++)
        tensor.shape[axis] = count_at(walk, sizes, axis);
    bool fits = view.storage && view.first >= 0 && cvy_stored_make_dense(&tensor);
    int64_t last = view.first, span;
    for (int axis = 0; fits && tensor.count && axis < tensor.rank; axis++) {
        tensor.strides[axis] = count_at(walk, strides, axis);
        fits = tensor.strides[axis] >= 0 &&
               cvy_checked_multiply(tensor.shape[axis] - 1, tensor.strides[axis], &span) &&
               !__builtin_add_overflow(last, span, &last);
    }
    if (!fits || last - (tensor.count == 0) >= view.storage->count) {
        char problem[300];
        snprintf(problem, sizeof problem, "tensor %.200s does not lie within its storage", walk->name);
        return cvy_torch_damaged(file, problem, err);
    }
    tensor.type = sizes->items.count > STORED_MAX_RANK ? STORED_OTHER : view.storage->type;
    return tensor.name && CVY_PUSH(file->tensors, tensor) && CVY_PUSH(walk->contents->views, view)
               ? CONVOY_OK
               : CVY_OUT_OF_MEMORY(err);
}

static convoy_status visit(PickleWalk *walk, const PickleValue *value, int depth, convoy_error *err);

static convoy_status visit_under(PickleWalk *walk, const PickleValue *key, const PickleValue *value,
                                 int depth, convoy_error *err) {
    /* A whole module keeps what its state_dict would list in three dicts, which add nothing to the names. */
    bool is_silent = cvy_pickle_is_text(key, "_modules") || cvy_pickle_is_text(key, "_parameters") ||
                     cvy_pickle_is_text(key, "_buffers");
    size_t used = strlen(walk->name), room = sizeof walk->name - used;
    const char *dot = used ? "." : "";
    int length = 0;
    if (key->kind == PICKLE_INTEGER)
        length = snprintf(walk->name + used, room, "%s%" PRId64, dot, key->integer);
    else if (key->kind != PICKLE_TEXT)
        return CONVOY_OK;
    else if (!is_silent)
        length = snprintf(walk->name + used, room, "%s%.*s", dot, (int)cvy_min(key->integer, TORCH_MAX_NAME),
                          key->text);
    convoy_status status = (size_t)length < room ? visit(walk, value, depth + 1, err) : CONVOY_OK;
    walk->name[used] = '\0';
    return status;
}

static convoy_status visit(PickleWalk *walk, const PickleValue *value, int depth, convoy_error *err) {
    if (depth > TORCH_MAX_DEPTH)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s nests its values over %d deep; save the model's state_dict alone",
                        walk->file->path, TORCH_MAX_DEPTH);
    const PickleValue *arguments = item(walk, value, 1);
    if (is_call_of(walk, value, "_rebuild_tensor_v2") || is_call_of(walk, value, "_rebuild_tensor") ||
        is_call_of(walk, value, "_rebuild_tensor_v3") || is_call_of(walk, value, "_rebuild_qtensor"))
        return add_tensor(walk, arguments, err);
    if (is_call_of(walk, value, "_rebuild_parameter") ||
        is_call_of(walk, value, "_rebuild_parameter_with_state"))
        return visit(walk, item(walk, arguments, 0), depth + 1, err);
    if (is_call_of(walk, value, "_rebuild_from_type_v2") &&
        cvy_pickle_is_text(item(walk, item(walk, arguments, 0), 1), "_rebuild_tensor_v2"))
        return add_tensor(walk, item(walk, arguments, 2), err);

    bool *is_visited = &walk->is_visited[value - walk->pickle->values.items];
    if (*is_visited)
        return CONVOY_OK;
    *is_visited = true;
    if (value->kind == PICKLE_SEQUENCE)
        for (int64_t i = 0; i < value->items.count; i++)
            CVY_TRY(visit_under(walk, &(PickleValue){PICKLE_INTEGER, .integer = i}, item(walk, value, i),
                                depth, err));
    if (value->kind == PICKLE_DICT || value->kind == PICKLE_OBJECT)
        for (int64_t i = value->kind == PICKLE_OBJECT ? 2 : 0; i < value->items.count; i += 2)
            CVY_TRY(visit_under(walk, item(walk, value, i), item(walk, value, i + 1), depth, err));
    /* Python 2 gave an OrderedDict its pairs as an argument. */
    const PickleValue *pairs = item(walk, arguments, 0);
    is_visited = &walk->is_visited[pairs - walk->pickle->values.items];
    if (is_call_of(walk, value, "OrderedDict") && !*is_visited) {
        *is_visited = true;
        for (int64_t i = 0; i < pairs->items.count; i++)
            CVY_TRY(visit_under(walk, item(walk, item(walk, pairs, i), 0),
                                item(walk, item(walk, pairs, i), 1), depth, err));
    }
    return value->state ? visit(walk, &walk->pickle->values.items[value->state], depth + 1, err) : CONVOY_OK;
}

convoy_status cvy_torch_list_tensors(TensorFile *file, const Pickle *pickle, TorchContents *contents,
                                     convoy_error *err) {
    PickleWalk walk = {file, pickle, contents, calloc((size_t)pickle->values.count, sizeof(bool))};
    convoy_status status = walk.is_visited ? list_storages(&walk, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        status = visit(&walk, pickle->root, 0, err);
    free(walk.is_visited);
    return status;
}
