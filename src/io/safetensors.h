/* The safetensors format: the length of a JSON header in 8 bytes, the header, then the tensors' bytes. Both
 * directions handle a tensor at a time. */
#pragma once

#include "io/file.h"
#include "io/json.h"
#include "io/tensor_file.h"

/* Checks the header against the file's size, and reads no tensor. */
convoy_status cvy_safetensors_open(const char *path, TensorFile **out, convoy_error *err);
TensorIndexer cvy_safetensors_index;

/* A sealed file ends in a tensor of this name, which holds the CRC-32C of all the bytes before it. */
#define SAFETENSORS_SEAL "checksum.crc32c"
convoy_status cvy_safetensors_check_seal(const TensorFile *file, convoy_error *err);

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
