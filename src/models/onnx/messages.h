/* ONNX's messages, and reading them from a file. */
#pragma once

#include "io/tensor_file.h"
#include "onnx.pb-c.h"

typedef Cvy__Onnx__Attribute OnnxAttribute;
typedef Cvy__Onnx__Entry OnnxEntry;
typedef Cvy__Onnx__Graph OnnxGraph;
typedef Cvy__Onnx__Model OnnxModel;
typedef Cvy__Onnx__Node OnnxNode;
typedef Cvy__Onnx__Port OnnxPort;
typedef Cvy__Onnx__Tensor OnnxTensor;

enum {
    ONNX_FLOAT = 1,
    ONNX_UINT8,
    ONNX_INT8,
    ONNX_INT32 = 6,
    ONNX_INT64,
    ONNX_BOOL = 9,
    ONNX_FLOAT16,
    ONNX_DOUBLE,
    ONNX_BFLOAT16 = 16
};

static inline bool cvy_onnx_type_is_float(int64_t type) {
    return type == ONNX_FLOAT || type == ONNX_FLOAT16 || type == ONNX_DOUBLE || type == ONNX_BFLOAT16;
}

/* The message lives as long as the file. Its graph is there, and no name, op, domain, key or value is NULL.
 */
convoy_status cvy_onnx_parse(TensorFile *file, OnnxModel **out, convoy_error *err);
/* A view of a tensor's values, in the message or in a file beside it; STORED_OTHER for a type that we lack.
 */
convoy_status cvy_onnx_view(TensorFile *file, const OnnxTensor *tensor, StoredTensor *view,
                            convoy_error *err);
/* "" where there is none. */
const char *cvy_onnx_entry(OnnxEntry *const *entries, size_t count, const char *key);
convoy_status cvy_onnx_damaged(const TensorFile *file, const char *problem, convoy_error *err);
