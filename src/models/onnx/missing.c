/* Stands in for the rest of this folder in a build without protobuf-c. */
#include "models/onnx/onnx.h"

static convoy_status refuse(const char *path, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                    "%s is ONNX, and this build lacks protobuf-c; run `make deps` and `make`", path);
}

convoy_status cvy_onnx_import(const char *path, int image_size, const convoy_logger *logger, OnnxNetwork *out,
                              convoy_error *err) {
    (void)image_size, (void)logger;
    *out = (OnnxNetwork){0};
    return refuse(path, err);
}

convoy_status cvy_onnx_export(const char *path, const convoy_model *model, VariableReader *read,
                              const void *context, const MetadataEntry *metadata, int64_t metadata_count,
                              convoy_error *err) {
    (void)model, (void)read, (void)context, (void)metadata, (void)metadata_count;
    return refuse(path, err);
}
