/* An open file of named tensors and metadata, whatever its format. Tensors are read one at a time. */
#pragma once

#include "base/array.h"
#include "base/error.h"
#include "io/stored_tensor.h"

typedef struct {
    const char *key, *value; /* an entry without a value is left out */
} MetadataEntry;

typedef struct {
    void *data;
    int64_t mapped_bytes; /* 0 for memory from malloc */
} KeptMemory;

typedef struct TensorFile TensorFile;
struct TensorFile {
    const char *path;
    int descriptor;
    int64_t size_bytes;
    CVY_ARRAY(StoredTensor) tensors; /* sorted by name */
    CVY_ARRAY(MetadataEntry) metadata;
    CVY_ARRAY(KeptMemory) kept;
    /* The format's part. `read` is for the tensors that are not in memory. */
    void *reader;
    convoy_status (*read)(const TensorFile *file, const StoredTensor *tensor, float *values,
                          convoy_error *err);
    void (*release)(void *reader);
};

void cvy_tensor_file_close(TensorFile *file);
/* Both give NULL where there is none. */
const StoredTensor *cvy_tensor_file_find(const TensorFile *file, const char *name);
const char *cvy_tensor_file_metadata(const TensorFile *file, const char *key);
/* Converts the tensor's `count` values to fp32. */
convoy_status cvy_tensor_file_read(const TensorFile *file, const StoredTensor *tensor, float *values,
                                   convoy_error *err);

/* The rest is for the formats' readers. */

typedef convoy_status TensorIndexer(TensorFile *file, void *context, convoy_error *err);
/* Opens an ordinary file, has `index` list what it holds, and sorts that. */
convoy_status cvy_tensor_file_open(const char *path, TensorIndexer *index, void *context, TensorFile **out,
                                   convoy_error *err);
/* These live until the file is closed, and are NULL when memory runs out. The first is zeroed. */
void *cvy_tensor_file_allocate(TensorFile *file, int64_t size_bytes);
char *cvy_tensor_file_text(TensorFile *file, const char *format, ...) CVY_PRINTF(2);
/* Maps all of an open file, likewise. */
convoy_status cvy_tensor_file_map(TensorFile *file, int descriptor, int64_t size_bytes, const char **data,
                                  convoy_error *err);
/* Copies the value, and keeps an earlier entry of that key. */
convoy_status cvy_tensor_file_note(TensorFile *file, const char *key, const char *value, convoy_error *err);
/* Says what a failed download left in place of a file that starts with these bytes, or gives `otherwise`. */
const char *cvy_tensor_file_lookalike(const TensorFile *file, const char *otherwise);
