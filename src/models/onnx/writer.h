/* Writes an ONNX file, one node or tensor at a time. After the first failure the calls do nothing. */
#pragma once

#include "io/file.h"
#include "io/tensor_file.h"

typedef struct {
    FILE *graph;
    char *packed;
    size_t packed_bytes;
    const char *path;
    AtomicFile external; /* holds the weights, where they would take the file past the format's 2 GiB */
    int made_names;
    convoy_status status;
    convoy_error *err;
} OnnxWriter;

typedef struct {
    char text[160];
} OnnxName;

/* One integer, a list of them, or with a count of 0 a number. */
typedef struct {
    const char *name; /* NULL ends a list */
    int count;
    int64_t integers[8];
    bool is_list;
    float number;
} OnnxSetting;

#define ONNX_INT(name, value)                                                                                \
    {                                                                                                        \
        name, 1, {                                                                                           \
            value                                                                                            \
        }                                                                                                    \
    }
#define ONNX_INTS(name, ...)                                                                                 \
    { name, (int)(sizeof(int64_t[]){__VA_ARGS__} / sizeof(int64_t)), {__VA_ARGS__}, true }
#define ONNX_NUMBER(name, value)                                                                             \
    { name, .number = (value) }

void cvy_onnx_writer_open(OnnxWriter *writer, const char *path, int64_t weight_bytes, convoy_error *err);
/* The inputs end with an empty name. Gives the output's name, which is made up where `output` is NULL. */
OnnxName cvy_onnx_write_node(OnnxWriter *writer, const char *op, const OnnxName *inputs,
                             const OnnxSetting *settings, const char *output);
/* An initializer; or with no name a Constant node, whose output is given. */
OnnxName cvy_onnx_write_floats(OnnxWriter *writer, const char *name, const int64_t *shape, int rank,
                               const float *values);
OnnxName cvy_onnx_write_integers(OnnxWriter *writer, const int64_t *values, int count);
/* The graph's float input or output: a free batch, and then these sizes. */
void cvy_onnx_write_port(OnnxWriter *writer, const char *name, bool is_input, const int64_t *sizes,
                         int count);
/* Makes the file, unless anything failed, and releases the writer. */
convoy_status cvy_onnx_writer_close(OnnxWriter *writer, const MetadataEntry *metadata,
                                    int64_t metadata_count);
