/* What a weights file says about itself, and whether it suits a model. */
#pragma once

#include "io/safetensors.h"
#include "train/job.h"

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

enum { STORED_OPTION_COUNT = 6 };
extern const StoredOption cvy_stored_options[STORED_OPTION_COUNT];

/* Takes the file's model and preprocessing wherever the user has set none. A file that names no model is
 * recognized by its tensors. */
convoy_status cvy_weights_suggest_options(const TensorFile *file, Job *job, bool chooses_model,
                                          convoy_error *err);
/* The rows of the file's head, or 0 where it has none. `model` is NULL for the one that the options name. */
convoy_status cvy_weights_count_classes(const TensorFile *file, const Job *job, const convoy_model *model,
                                        int *classes, convoy_error *err);
/* Names the first tensor that is missing, misshapen or unknown to the model. */
convoy_status cvy_weights_check(const TensorFile *file, const convoy_model *model, bool ignores_head,
                                convoy_error *err);
/* Also looks under the prefixes that PyTorch's wrappers add. NULL where there is none. */
const StoredTensor *cvy_weights_find(const TensorFile *file, const char *name);
