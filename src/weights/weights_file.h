/* Opening weights of any format, and what they say about themselves. */
#pragma once

#include "convoy/data.h"
#include "convoy/model.h"
#include "convoy/options.h"
#include "io/json.h"
#include "io/tensor_file.h"
#include "weights/metadata.h"

#define WEIGHTS_VERSION "1"
/* Checkpoints hold these beside the weights, followed by the variable's name. */
#define OPTIMIZER_PREFIX "optimizer."

/* An option of the preprocessing, which travels in the metadata. */
typedef struct {
    const char *option, *key;
} StoredOption;

/* Ends with a row of NULL. */
extern const StoredOption cvy_stored_options[];

/* Safetensors, PyTorch's formats, ONNX, or a folder of one. Whatever the format says of the network and its
 * preprocessing becomes metadata under convoy's keys. `image_size` is for an ONNX input of free size, and may
 * be 0. Close the file also after a failure. */
convoy_status cvy_weights_open(const char *path, int image_size, const convoy_logger *logger,
                               TensorFile **out, convoy_error *err);
/* A list of strings, or NULL where the file has no names, or only descriptions that the classes of `dataset`
 * (which may be NULL) are not among. The caller destroys it, also after a failure. */
convoy_status cvy_weights_class_names(const TensorFile *file, const convoy_dataset *dataset, JsonValue **list,
                                      convoy_error *err);
