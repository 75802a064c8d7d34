/* The folders that timm and transformers save, and the Hugging Face Hub serves. */
#pragma once

#include "io/tensor_file.h"
#include "weights/metadata.h"

/* The path of the weights in a folder, which the caller frees. */
convoy_status cvy_hub_find_weights(const char *folder, char **path, convoy_error *err);
/* Adds to a file's metadata, under convoy's keys, what the config.json and preprocessor_config.json beside it
 * say. Does nothing for a file that is not named as those libraries name theirs. */
convoy_status cvy_hub_read_config(TensorFile *file, const convoy_logger *logger, convoy_error *err);
