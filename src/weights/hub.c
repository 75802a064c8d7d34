#include "weights/hub.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "config/options.h"
#include "io/file.h"
#include "io/json.h"

static const char *const weights_names[] = {"model.safetensors", "pytorch_model.bin"};

/* timm's architectures that compute what one of torchvision's does. Many others have the same tensors, but
 * other padding or activations. */
static const struct {
    const char *timm, *builtin; /* the same where it is NULL */
    const char *norm_epsilon;   /* where that alone differs */
} architectures[] = {
    {"resnet18"},
    {"resnet34"},
    {"resnet50"},
    {"resnet101"},
    {"resnet152"},
    {"resnext50_32x4d"},
    {"resnext101_32x8d"},
    {"resnext101_64x4d"},
    {"wide_resnet50_2"},
    {"wide_resnet101_2"},
    {"densenet121"},
    {"densenet161"},
    {"densenet169"},
    {"densenet201"},
    {"inception_v3"},
    {"efficientnet_b0"},
    {"efficientnet_b1"},
    {"efficientnet_b2"},
    {"efficientnet_b3"},
    {"efficientnet_b4"},
    {"convnext_tiny"},
    {"convnext_small"},
    {"convnext_base"},
    {"convnext_large"},
    {"mobilenetv2_100", "mobilenet_v2"},
    {"mobilenetv3_large_100", "mobilenet_v3_large", "1e-5"},
    {"mobilenetv3_small_100", "mobilenet_v3_small", "1e-5"},
    {"regnety_008_tv", "regnet_y_800mf"},
    {"regnetx_004_tv", "regnet_x_400mf"},
    {"regnetx_008", "regnet_x_800mf"},
};

convoy_status cvy_hub_find_weights(const char *folder, char **path, convoy_error *err) {
    for (int i = 0; i < CVY_COUNT_OF(weights_names); i++) {
        if (!(*path = cvy_path_join(folder, weights_names[i])))
            return CVY_OUT_OF_MEMORY(err);
        if (access(*path, F_OK) == 0)
            return CONVOY_OK;
        free(*path);
    }
    *path = NULL;
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is a folder with no %s or %s; name the file of weights",
                    folder, weights_names[0], weights_names[1]);
}

/* NULL where there is no such file. */
static convoy_status read_beside(TensorFile *file, int folder_length, const char *name, JsonValue **json,
                                 convoy_error *err) {
    const char *path = cvy_tensor_file_text(file, "%.*s%s", folder_length, file->path, name);
    if (!path || access(path, F_OK) != 0)
        return path ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    char *text;
    int64_t size_bytes;
    convoy_error problem;
    CVY_TRY(cvy_file_read(path, JSON_MAX_BYTES, &text, &size_bytes, err));
    convoy_status status = cvy_json_parse(text, (size_t)size_bytes, json, &problem);
    free(text);
    return status ? CVY_FAIL(err, status, "%s is damaged (%s); get a whole copy", path, problem.message)
                  : status;
}

/* A number, or a list of up to three, as an option's text. */
static convoy_status note_numbers(TensorFile *file, const char *key, const JsonValue *value,
                                  convoy_error *err) {
    char text[80] = "";
    bool is_list = value && value->kind == JSON_ARRAY;
    for (int64_t i = 0; i < (is_list ? cvy_min(value->count, 3) : value && value->kind == JSON_NUMBER); i++) {
        strcat(text, i ? "," : "");
        cvy_option_write_number(is_list ? value->items[i].number : value->number, text + strlen(text));
    }
    return cvy_tensor_file_note(file, key, text[0] ? text : NULL, err);
}

static convoy_status note_number(TensorFile *file, const char *key, double number, convoy_error *err) {
    return note_numbers(file, key, number > 0 ? &(JsonValue){JSON_NUMBER, .number = number} : NULL, err);
}

/* From a list, or an object whose keys are the indices. transformers' default names are no names. */
static convoy_status note_names(TensorFile *file, const JsonValue *given, convoy_error *err) {
    if (!given || given->count == 0)
        return CONVOY_OK;
    const char **names = cvy_tensor_file_allocate(file, given->count * (int64_t)sizeof *names);
    if (!names)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < given->count; i++) {
        int64_t index = given->kind == JSON_OBJECT ? strtoll(given->items[i].key, NULL, 10) : i;
        if (index >= 0 && index < given->count)
            names[index] = given->items[i].string;
    }
    for (int64_t i = 0; i < given->count; i++)
        if (!names[i] || strcmp(names[i], "LABEL_0") == 0)
            return CONVOY_OK;
    char *text;
    CVY_TRY(cvy_weights_format_names(names, (int)given->count, &text, err));
    convoy_status status = cvy_tensor_file_note(file, METADATA_CLASSES, text, err);
    free(text);
    return status ? status : cvy_tensor_file_note(file, METADATA_NAMES_DESCRIBE, "true", err);
}

static convoy_status note_resizing(TensorFile *file, const char *interpolation, bool crops,
                                   const convoy_logger *logger, convoy_error *err) {
    bool is_known =
        !interpolation || strcmp(interpolation, "bilinear") == 0 || strcmp(interpolation, "bicubic") == 0;
    if (!is_known)
        cvy_log(logger, CONVOY_LOG_WARNING, "%s is meant for %.40s interpolation, which convoy lacks",
                file->path, interpolation);
    if (!crops)
        cvy_log(logger, CONVOY_LOG_WARNING,
                "%s is meant for images squeezed into a square, but convoy crops the centre", file->path);
    return cvy_tensor_file_note(file, "convoy.interpolation", is_known ? interpolation : NULL, err);
}

static convoy_status read_timm(TensorFile *file, const JsonValue *config, const char *architecture,
                               const convoy_logger *logger, convoy_error *err) {
    int row = 0;
    while (row < CVY_COUNT_OF(architectures) && strcmp(architectures[row].timm, architecture) != 0)
        row++;
    /* Its arguments may change what a network computes and leave its tensors as they are. */
    const JsonValue *arguments = cvy_json_get(config, "model_args");
    if (row == CVY_COUNT_OF(architectures) || (arguments && arguments->count > 0) ||
        strcmp(cvy_json_get_string(config, "global_pool", "avg"), "avg") != 0) {
        CVY_TRY(cvy_tensor_file_note(file, METADATA_FOREIGN, architecture, err));
    } else {
        const char *builtin = architectures[row].builtin;
        CVY_TRY(cvy_tensor_file_note(file, METADATA_MODEL, builtin ? builtin : architecture, err));
        CVY_TRY(cvy_tensor_file_note(file, METADATA_NORM_EPSILON, architectures[row].norm_epsilon, err));
    }
    const JsonValue *nested = cvy_json_get(config, "pretrained_cfg"), *data = nested ? nested : config;
    const JsonValue *size = cvy_json_get(data, "input_size");
    CVY_TRY(note_number(file, "convoy.image_size",
                        size && size->count ? size->items[size->count - 1].number : 0, err));
    CVY_TRY(note_numbers(file, "convoy.crop_fraction", cvy_json_get(data, "crop_pct"), err));
    CVY_TRY(note_numbers(file, "convoy.mean", cvy_json_get(data, "mean"), err));
    CVY_TRY(note_numbers(file, "convoy.std", cvy_json_get(data, "std"), err));
    CVY_TRY(note_names(file, cvy_json_get(config, "label_names"), err));
    return note_resizing(file, cvy_json_get_string(data, "interpolation", NULL),
                         strcmp(cvy_json_get_string(data, "crop_mode", "center"), "center") == 0, logger,
                         err);
}

static bool flag(const JsonValue *object, const char *key, bool fallback) {
    const JsonValue *value = cvy_json_get(object, key);
    return value && value->kind == JSON_BOOL ? value->boolean : fallback;
}

/* A size is a number, or an object of its shortest edge or its height. */
static double side(const JsonValue *object, const char *key) {
    const JsonValue *size = cvy_json_get(object, key);
    return cvy_json_get_number(size, "shortest_edge",
                               cvy_json_get_number(size, "height", cvy_json_get_number(object, key, 0)));
}

static convoy_status read_processor(TensorFile *file, const JsonValue *processor, const convoy_logger *logger,
                                    convoy_error *err) {
    /* Pillow's numbers. ConvNeXt's processor, which ResNet's is too, crops only below this size. */
    static const char *const filters[] = {"nearest", "Lanczos", "bilinear", "bicubic", "box", "Hamming"};
    enum { SQUEEZED_SIZE = 384 };
    double size = side(processor, "size"),
           crop = flag(processor, "do_center_crop", true) ? side(processor, "crop_size") : 0;
    double fraction = crop && size           ? crop / size
                      : size < SQUEEZED_SIZE ? cvy_json_get_number(processor, "crop_pct", 0)
                                             : 0;
    CVY_TRY(note_number(file, "convoy.image_size", crop ? crop : size, err));
    CVY_TRY(note_number(file, "convoy.crop_fraction", fraction > 0 && fraction < 1 ? fraction : 1, err));
    bool normalizes = flag(processor, "do_normalize", true);
    CVY_TRY(note_numbers(file, "convoy.mean",
                         normalizes ? cvy_json_get(processor, "image_mean") : &(JsonValue){JSON_NUMBER},
                         err));
    CVY_TRY(note_numbers(
        file, "convoy.std",
        normalizes ? cvy_json_get(processor, "image_std") : &(JsonValue){JSON_NUMBER, .number = 1}, err));
    int64_t filter = cvy_json_get_integer(processor, "resample", -1);
    return note_resizing(file, filter >= 0 && filter < CVY_COUNT_OF(filters) ? filters[filter] : NULL,
                         fraction > 0, logger, err);
}

/* The size of the network is told by its tensors. */
static convoy_status read_transformers(TensorFile *file, const JsonValue *config, const char *type,
                                       convoy_error *err) {
    const char *activation = strcmp(type, "resnet") == 0     ? "relu"
                             : strcmp(type, "convnext") == 0 ? "gelu"
                                                             : NULL;
    if (!activation || strcmp(cvy_json_get_string(config, "hidden_act", activation), activation) != 0 ||
        flag(config, "downsample_in_first_stage", false) || flag(config, "downsample_in_bottleneck", false))
        CVY_TRY(cvy_tensor_file_note(file, METADATA_FOREIGN, type, err));
    return note_names(file, cvy_json_get(config, "id2label"), err);
}

convoy_status cvy_hub_read_config(TensorFile *file, const convoy_logger *logger, convoy_error *err) {
    const char *slash = strrchr(file->path, '/'), *name = slash ? slash + 1 : file->path;
    if (strcmp(name, weights_names[0]) != 0 && strcmp(name, weights_names[1]) != 0)
        return CONVOY_OK;
    JsonValue *config = NULL, *processor = NULL;
    int folder_length = (int)(name - file->path);
    CVY_TRY(read_beside(file, folder_length, "config.json", &config, err));
    const char *architecture = cvy_json_get_string(config, "architecture", NULL);
    const char *type = cvy_json_get_string(config, "model_type", NULL);
    convoy_status status = architecture ? read_timm(file, config, architecture, logger, err)
                           : type       ? read_transformers(file, config, type, err)
                                        : CONVOY_OK;
    if (status == CONVOY_OK && type && !architecture)
        status = read_beside(file, folder_length, "preprocessor_config.json", &processor, err);
    if (status == CONVOY_OK && processor)
        status = read_processor(file, processor, logger, err);
    cvy_json_destroy(processor);
    cvy_json_destroy(config);
    return status;
}
