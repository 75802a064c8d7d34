/* The tensors in a pickle that PyTorch wrote. */
#pragma once

#include "io/pickle.h"
#include "io/tensor_file.h"

enum { TORCH_MAX_TENSORS = 1 << 17, TORCH_MAX_DEPTH = 128, TORCH_MAX_NAME = 1024 };

/* A block of elements, which tensors may share. */
typedef struct {
    const char *key;
    StoredType type;
    int64_t width_bytes, count;
    const char *data; /* once it is in memory */
} TorchStorage;

typedef struct {
    TorchStorage *storage;
    int64_t first; /* element */
} TorchView;

typedef struct {
    CVY_ARRAY(TorchStorage) storages; /* sorted by key */
    CVY_ARRAY(TorchView) views;       /* of each tensor of the file, by its `offset` */
} TorchContents;

/* Adds the tensors to `file`, each checked to lie within its storage. The caller frees both lists. */
convoy_status cvy_torch_list_tensors(TensorFile *file, const Pickle *pickle, TorchContents *contents,
                                     convoy_error *err);
/* NULL where there is none. */
TorchStorage *cvy_torch_storage(const TorchContents *contents, const char *key);
convoy_status cvy_torch_damaged(const TensorFile *file, const char *problem, convoy_error *err);
