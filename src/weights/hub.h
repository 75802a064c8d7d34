/* The folders that timm and transformers save, and the Hugging Face Hub serves. */
#pragma once

#include "io/tensor_file.h"

/* An architecture that no built-in model computes, as its library names it. */
#define METADATA_FOREIGN "convoy.foreign_architecture"
/* The epsilon of all batch norms, where the built-in model has another. */
#define METADATA_NORM_EPSILON "convoy.norm_epsilon"
/* Present where the class names are for people to read, and need not be those of a data set's folders. */
#define METADATA_NAMES_DESCRIBE "convoy.names_describe"

/* The path of the weights in a folder, which the caller frees. */
convoy_status cvy_hub_find_weights(const char *folder, char **path, convoy_error *err);
/* Adds to a file's metadata, under convoy's keys, what the config.json and preprocessor_config.json beside it
 * say. Does nothing for a file that is not named as those libraries name theirs. */
convoy_status cvy_hub_read_config(TensorFile *file, const convoy_logger *logger, convoy_error *err);
