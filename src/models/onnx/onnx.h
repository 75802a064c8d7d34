/* Networks in ONNX files. A build without protobuf-c refuses both directions. */
#pragma once

#include <string.h>
#include <strings.h>

#include "convoy/model.h"
#include "io/tensor_file.h"

/* By the name's ending, since the format has no signature. */
static inline bool cvy_is_onnx_path(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".onnx") == 0;
}

typedef struct {
    convoy_model *model;
    TensorFile *weights; /* under the names of the model's variables, with the file's metadata */
    bool has_free_size;
} OnnxNetwork;

/* The model has the file's image size, or where that is free `image_size`, which may be 0. */
convoy_status cvy_onnx_import(const char *path, int image_size, const convoy_logger *logger, OnnxNetwork *out,
                              convoy_error *err);

/* Fills `values` with a variable of the model, in PyTorch's order. */
typedef convoy_status VariableReader(const void *context, int variable, float *values, convoy_error *err);

/* Writes the network as it scores, from normalized NCHW images in a batch of any size. */
convoy_status cvy_onnx_export(const char *path, const convoy_model *model, VariableReader *read,
                              const void *context, const MetadataEntry *metadata, int64_t metadata_count,
                              convoy_error *err);
