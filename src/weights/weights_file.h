/* Reading a weights file: what it says about itself, whether it suits a model, and its values. */
#pragma once

#include "convoy/model.h"
#include "convoy/options.h"
#include "io/safetensors.h"
#include "ir/variable.h"

#define METADATA_VERSION "convoy.version"
#define METADATA_CLASSES "convoy.class_names" /* a JSON list */
#define WEIGHTS_VERSION "1"
/* Checkpoints hold these beside the weights, followed by the variable's name. */
#define OPTIMIZER_PREFIX "optimizer."
#define BATCH_COUNTER "num_batches_tracked"

/* An option that travels in the metadata. */
typedef struct {
    const char *option, *key;
} StoredOption;

/* Ends with a row of NULL. */
extern const StoredOption cvy_stored_options[];

typedef struct {
    char text[NAME_CAPACITY + 32];
} TensorName;

/* PyTorch's count of the batches that a batch norm has seen, which follows its running variance. */
TensorName cvy_weights_counter_name(const Variable *variance);

/* Checks the version and the seal. Close it with cvy_safetensors_close, also after a failure. */
convoy_status cvy_weights_open(const char *path, TensorFile **out, convoy_error *err);
/* Passes the file's model and preprocessing on to `options`, where they yield to the user's. With
 * `chooses_model`, a file that names no model is recognized by its tensors. */
convoy_status cvy_weights_suggest_options(const TensorFile *file, convoy_options *options, bool chooses_model,
                                          const convoy_logger *logger, convoy_error *err);
/* A list of strings, or NULL where the file has no names. The caller destroys it, also after a failure. */
convoy_status cvy_weights_class_names(const TensorFile *file, JsonValue **list, convoy_error *err);
/* The rows of the file's head, or 0 where it has none. The classes of `model` do not matter. */
int cvy_weights_count_classes(const TensorFile *file, const convoy_model *model);
/* Names the first tensor that is missing, misshapen or unknown to the model. */
convoy_status cvy_weights_check(const TensorFile *file, const convoy_model *model, bool ignores_head,
                                convoy_error *err);
/* Of a file that has passed that check. Values that are not finite are an error. */
convoy_status cvy_weights_read(const TensorFile *file, const Variable *variable, float *values,
                               convoy_error *err);
/* The batches that the file's batch norms have seen; 0 where it does not say. */
int64_t cvy_weights_count_batches(const TensorFile *file, const convoy_model *model);
