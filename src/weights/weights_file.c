#include "weights/weights_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "config/options.h"
#include "ir/model.h"

const StoredOption cvy_stored_options[] = {
    {"model", "convoy.model"},
    {"image-size", "convoy.image_size"},
    {"mean", "convoy.mean"},
    {"crop-fraction", "convoy.crop_fraction"},
    {"interpolation", "convoy.interpolation"},
    {"std", "convoy.std"},
    {"exif-orient", "convoy.exif_orient"},
    {NULL, NULL},
};

TensorName cvy_weights_counter_name(const Variable *variance) {
    TensorName name;
    int prefix_length = (int)(strlen(variance->name) - strlen("running_var"));
    snprintf(name.text, sizeof name.text, "%.*s" BATCH_COUNTER, prefix_length, variance->name);
    return name;
}

/* Also looks under the prefixes that PyTorch's wrappers add. */
static const StoredTensor *find_tensor(const TensorFile *file, const char *name) {
    static const char *const prefixes[] = {"", "module.", "_orig_mod.", "model."};
    const StoredTensor *tensor = NULL;
    for (int i = 0; !tensor && i < CVY_COUNT_OF(prefixes); i++) {
        char full_name[NAME_CAPACITY + 48];
        snprintf(full_name, sizeof full_name, "%s%s", prefixes[i], name);
        tensor = cvy_safetensors_find(file, full_name);
    }
    return tensor;
}

typedef struct {
    char text[200];
} ShapeText;

static ShapeText shape_text(const int64_t *shape, int rank) {
    ShapeText result = {""};
    for (int i = 0; i < rank; i++) {
        size_t used = strlen(result.text);
        snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64, i ? ", " : "", shape[i]);
    }
    return result;
}

static convoy_status check_variable(const TensorFile *file, const convoy_model *model,
                                    const Variable *variable, const StoredTensor *tensor, convoy_error *err) {
    if (!tensor)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s lacks tensor %s of %s; give the --model that it was saved from", file->path,
                        variable->name, convoy_model_name(model));
    if (tensor->rank == variable->rank &&
        memcmp(tensor->shape, variable->shape, (size_t)tensor->rank * sizeof *tensor->shape) == 0)
        return CONVOY_OK;
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s: tensor %s has shape [%s], but %s needs [%s]; check %s",
                    file->path, variable->name, shape_text(tensor->shape, tensor->rank).text,
                    convoy_model_name(model), shape_text(variable->shape, variable->rank).text,
                    variable->is_head ? "--classes" : "--model");
}

static bool is_bookkeeping(const char *name) {
    return strstr(name, BATCH_COUNTER) || strncmp(name, OPTIMIZER_PREFIX, strlen(OPTIMIZER_PREFIX)) == 0 ||
           strcmp(name, SAFETENSORS_SEAL) == 0;
}

convoy_status cvy_weights_check(const TensorFile *file, const convoy_model *model, bool ignores_head,
                                convoy_error *err) {
    bool *is_used = calloc((size_t)file->tensor_count + 1, sizeof *is_used);
    if (!is_used)
        return CVY_OUT_OF_MEMORY(err);
    convoy_status status = CONVOY_OK;
    for (int i = 0; status == CONVOY_OK && i < cvy_model_variable_count(model); i++) {
        const Variable *variable = cvy_model_variable(model, i);
        const StoredTensor *tensor = find_tensor(file, variable->name);
        if (tensor)
            is_used[tensor - file->tensors] = true;
        if (!(variable->is_head && ignores_head))
            status = check_variable(file, model, variable, tensor, err);
    }
    for (int64_t i = 0; status == CONVOY_OK && i < file->tensor_count; i++)
        if (!is_used[i] && !is_bookkeeping(file->tensors[i].name))
            status =
                CVY_FAIL(err, CONVOY_ERROR_INPUT,
                         "%s holds tensor %.200s, which %s lacks; give the --model that it was saved from",
                         file->path, file->tensors[i].name, convoy_model_name(model));
    free(is_used);
    return status;
}

/* The first built-in model that the tensors fit, or NULL. */
static const char *recognize(const TensorFile *file) {
    const char *name;
    bool fits = false;
    for (int i = 0; !fits && (name = convoy_model_builtin_name(i)); i++) {
        convoy_model *model = NULL;
        fits = convoy_model_create_named(name, 0, 1000, &model, NULL) == CONVOY_OK &&
               cvy_weights_check(file, model, true, NULL) == CONVOY_OK;
        convoy_model_destroy(model);
    }
    return name;
}

convoy_status cvy_weights_open(const char *path, TensorFile **out, convoy_error *err) {
    CVY_TRY(cvy_safetensors_open(path, out, err));
    const TensorFile *file = *out;
    const char *version = cvy_safetensors_metadata(file, METADATA_VERSION);
    if (version && strcmp(version, WEIGHTS_VERSION) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s has format version %.20s, and this convoy reads %s; upgrade it", file->path,
                        version, WEIGHTS_VERSION);
    return cvy_safetensors_find(file, SAFETENSORS_SEAL) ? cvy_safetensors_check_seal(file, err) : CONVOY_OK;
}

convoy_status cvy_weights_suggest_options(const TensorFile *file, convoy_options *options, bool chooses_model,
                                          const convoy_logger *logger, convoy_error *err) {
    for (const StoredOption *stored = cvy_stored_options; stored->key; stored++) {
        const char *name = stored->option, *value = cvy_safetensors_metadata(file, stored->key);
        convoy_error problem;
        /* A flag that was off is no reason to override a recipe. */
        if (value && strcmp(value, "false") != 0 && cvy_options_suggest(options, name, value, &problem))
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has damaged metadata: %s", file->path,
                            problem.message);
        if (value && strcmp(name, "model") == 0 && strcmp(convoy_options_text(options, name), value) != 0)
            cvy_log(logger, CONVOY_LOG_WARNING, "%s was saved from %.100s, but --model is %s", file->path,
                    value, convoy_options_text(options, name));
    }
    const char *recognized =
        chooses_model && cvy_options_origin(options, "model") >= ORIGIN_RECIPE ? recognize(file) : NULL;
    return recognized ? cvy_options_suggest(options, "model", recognized, err) : CONVOY_OK;
}

convoy_status cvy_weights_class_names(const TensorFile *file, JsonValue **list, convoy_error *err) {
    const char *text = cvy_safetensors_metadata(file, METADATA_CLASSES);
    *list = NULL;
    if (!text)
        return CONVOY_OK;
    bool valid = cvy_json_parse(text, strlen(text), list, NULL) == CONVOY_OK && (*list)->kind == JSON_ARRAY;
    for (int64_t i = 0; valid && i < (*list)->count; i++)
        valid = (*list)->items[i].kind == JSON_STRING;
    return valid ? CONVOY_OK
                 : CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: its class names are no list of strings",
                            file->path);
}

int cvy_weights_count_classes(const TensorFile *file, const convoy_model *model) {
    for (int i = 0; i < cvy_model_variable_count(model); i++) {
        const Variable *variable = cvy_model_variable(model, i);
        const StoredTensor *tensor = variable->is_head ? find_tensor(file, variable->name) : NULL;
        if (tensor && variable->kind == VARIABLE_LINEAR_WEIGHT && tensor->shape[0] <= INT32_MAX)
            return (int)tensor->shape[0];
    }
    return 0;
}

convoy_status cvy_weights_read(const TensorFile *file, const Variable *variable, float *values,
                               convoy_error *err) {
    CVY_TRY(cvy_safetensors_read(file, find_tensor(file, variable->name), values, err));
    bool is_variance = variable->kind == VARIABLE_RUNNING_VARIANCE;
    for (int64_t i = 0; i < variable->count; i++)
        if (!isfinite(values[i]) || (is_variance && values[i] < 0))
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: tensor %s holds %g; get a good copy",
                            file->path, variable->name, values[i]);
    return CONVOY_OK;
}

int64_t cvy_weights_count_batches(const TensorFile *file, const convoy_model *model) {
    for (int i = 0; i < cvy_model_variable_count(model); i++) {
        const Variable *variable = cvy_model_variable(model, i);
        if (variable->kind != VARIABLE_RUNNING_VARIANCE)
            continue;
        const StoredTensor *counter = find_tensor(file, cvy_weights_counter_name(variable).text);
        float count = 0;
        if (counter && counter->count == 1)
            cvy_safetensors_read(file, counter, &count, NULL);
        return count > 0 && count < 1e15f ? (int64_t)count : 0;
    }
    return 0;
}
