#include "weights/weights_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "io/safetensors.h"
#include "io/torch_file.h"
#include "models/onnx/onnx.h"
#include "models/stored_graph.h"
#include "weights/foreign_names.h"
#include "weights/hub.h"

const StoredOption cvy_stored_options[] = {
    {"image-size", METADATA_IMAGE_SIZE},
    {"mean", "convoy.mean"},
    {"crop-fraction", "convoy.crop_fraction"},
    {"interpolation", "convoy.interpolation"},
    {"std", "convoy.std"},
    {"exif-orient", "convoy.exif_orient"},
    {NULL, NULL},
};

/* The first bytes tell the format, whatever the file is called. */
static convoy_status index_tensors(TensorFile *file, void *context, convoy_error *err) {
    CVY_TRY((cvy_is_torch_file(file) ? cvy_torch_index : cvy_safetensors_index)(file, context, err));
    if (file->tensors.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s holds no tensors; save the model's state_dict()",
                        file->path);
    for (int64_t i = 0; !cvy_tensor_file_metadata(file, METADATA_VERSION) && i < file->tensors.count; i++) {
        char *name = cvy_tensor_file_text(file, "%s", file->tensors.items[i].name);
        if (!name)
            return CVY_OUT_OF_MEMORY(err);
        cvy_name_unwrap(name);
        file->tensors.items[i].name = name;
    }
    return CONVOY_OK;
}

static convoy_status open_onnx(const char *path, int image_size, const convoy_logger *logger,
                               TensorFile **out, convoy_error *err) {
    OnnxNetwork network;
    CVY_TRY(cvy_onnx_import(path, image_size, logger, &network, err));
    TensorFile *file = *out = network.weights;
    /* Of an export of ours, only the class names and the preprocessing still hold. */
    for (int64_t i = 0; i < file->metadata.count; i++) {
        MetadataEntry *entry = &file->metadata.items[i];
        bool holds = strcmp(entry->key, METADATA_CLASSES) == 0;
        for (const StoredOption *stored = cvy_stored_options; stored->key; stored++)
            holds |= strcmp(entry->key, stored->key) == 0 && strcmp(entry->key, METADATA_IMAGE_SIZE) != 0;
        entry->key = holds || strcmp(entry->key, METADATA_NAMES_DESCRIBE) == 0 ? entry->key : "";
    }
    char *graph = NULL, size[16];
    snprintf(size, sizeof size, "%d", convoy_model_image_size(network.model));
    convoy_status status = cvy_stored_graph_format(network.model, &graph, err);
    const MetadataEntry notes[] = {{METADATA_GRAPH, graph},
                                   {METADATA_MODEL, convoy_model_name(network.model)},
                                   {METADATA_IMAGE_SIZE, network.has_free_size ? NULL : size}};
    for (int i = 0; i < 3 && status == CONVOY_OK; i++)
        status = cvy_tensor_file_note(file, notes[i].key, notes[i].value, err);
    free(graph);
    convoy_model_destroy(network.model);
    return status;
}

convoy_status cvy_weights_open(const char *path, int image_size, const convoy_logger *logger,
                               TensorFile **out, convoy_error *err) {
    *out = NULL;
    if (cvy_is_onnx_path(path))
        return open_onnx(path, image_size, logger, out, err);
    struct stat facts;
    char *inner = NULL;
    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
        CVY_TRY(cvy_hub_find_weights(path, &inner, err));
    convoy_status status = cvy_tensor_file_open(inner ? inner : path, index_tensors, NULL, out, err);
    free(inner);
    CVY_TRY(status);
    TensorFile *file = *out;
    const char *version = cvy_tensor_file_metadata(file, METADATA_VERSION);
    if (!version)
        return cvy_hub_read_config(file, logger, err);
    if (strcmp(version, WEIGHTS_VERSION) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s has format version %.20s, and this convoy reads %s; upgrade it", file->path,
                        version, WEIGHTS_VERSION);
    return cvy_tensor_file_find(file, SAFETENSORS_SEAL) ? cvy_safetensors_check_seal(file, err) : CONVOY_OK;
}

static int by_string(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static convoy_status names_all(const JsonValue *list, const convoy_dataset *dataset, bool *has_all,
                               convoy_error *err) {
    const char **names = calloc((size_t)list->count + 1, sizeof *names);
    if (!names)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < list->count; i++)
        names[i] = list->items[i].string;
    qsort(names, (size_t)list->count, sizeof *names, by_string);
    convoy_dataset_info info = convoy_dataset_describe(dataset);
    for (int i = 0; *has_all && i < info.class_count; i++)
        *has_all = bsearch(&info.class_names[i], names, (size_t)list->count, sizeof *names, by_string);
    free(names);
    return CONVOY_OK;
}

convoy_status cvy_weights_class_names(const TensorFile *file, const convoy_dataset *dataset, JsonValue **list,
                                      convoy_error *err) {
    const char *text = cvy_tensor_file_metadata(file, METADATA_CLASSES);
    *list = NULL;
    if (!text)
        return CONVOY_OK;
    bool valid = cvy_json_parse(text, strlen(text), list, NULL) == CONVOY_OK && (*list)->kind == JSON_ARRAY;
    for (int64_t i = 0; valid && i < (*list)->count; i++)
        valid = (*list)->items[i].kind == JSON_STRING;
    if (!valid)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: its class names are no list of strings",
                        file->path);
    bool applies = true;
    if (dataset && cvy_tensor_file_metadata(file, METADATA_NAMES_DESCRIBE))
        CVY_TRY(names_all(*list, dataset, &applies, err));
    if (!applies) {
        cvy_json_destroy(*list);
        *list = NULL;
    }
    return CONVOY_OK;
}
