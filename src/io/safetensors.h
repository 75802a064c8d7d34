/* The safetensors format: the length of a JSON header in 8 bytes, the header, then the tensors' bytes. Both
 * directions handle a tensor at a time. */
#pragma once

#include "io/file.h"
#include "io/json.h"

enum { SAFETENSORS_MAX_RANK = 8 };

typedef enum {
    STORED_F32,
    STORED_F16,
    STORED_BF16,
    STORED_F64,
    STORED_I64,
    STORED_I32,
    STORED_U32,
    STORED_OTHER /* listed, but not readable */
} StoredType;

typedef struct {
    const char *name;
    StoredType type;
    int rank;
    int64_t shape[SAFETENSORS_MAX_RANK];
    int64_t count, offset; /* the reader's; the offset is from the start of the file */
} StoredTensor;

typedef struct {
    char *path;
    int descriptor;
    int64_t size_bytes;
    JsonValue *header;
    StoredTensor *tensors; /* sorted by name */
    int64_t tensor_count;
} TensorFile;

/* Checks the header against the file's size, and reads no tensor. */
convoy_status cvy_safetensors_open(const char *path, TensorFile **out, convoy_error *err);
void cvy_safetensors_close(TensorFile *file);
/* Both give NULL where there is none. */
const StoredTensor *cvy_safetensors_find(const TensorFile *file, const char *name);
const char *cvy_safetensors_metadata(const TensorFile *file, const char *key);
/* Converts the tensor's `count` values to fp32. */
convoy_status cvy_safetensors_read(const TensorFile *file, const StoredTensor *tensor, float *values,
                                   convoy_error *err);

/* A sealed file ends in a tensor of this name, which holds the CRC-32C of all the bytes before it. */
#define SAFETENSORS_SEAL "checksum.crc32c"
convoy_status cvy_safetensors_check_seal(const TensorFile *file, convoy_error *err);

typedef struct {
    const char *key, *value; /* an entry without a value is left out */
} MetadataEntry;

typedef struct {
    AtomicFile file;
    bool sealed;
    uint32_t checksum;
    int64_t missing_bytes;
} TensorWriter;

/* Writes the header. The data must follow in the order of `tensors`, but with all 8-byte types first, so that
 * every tensor is aligned. Give up with cvy_atomic_abandon(&writer->file). */
convoy_status cvy_safetensors_begin(const char *path, const StoredTensor *tensors, int64_t tensor_count,
                                    const MetadataEntry *metadata, int metadata_count, bool sealed,
                                    TensorWriter *writer, convoy_error *err);
convoy_status cvy_safetensors_append(TensorWriter *writer, const void *data, int64_t size_bytes,
                                     convoy_error *err);
convoy_status cvy_safetensors_commit(TensorWriter *writer, convoy_error *err);
