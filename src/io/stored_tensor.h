/* A tensor as a file holds it: of any number type, and in any order of elements. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { STORED_MAX_RANK = 8 };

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
    int64_t shape[STORED_MAX_RANK];
    int64_t count;
    int64_t offset;                   /* where its format's reader finds it */
    const char *data;                 /* its first element, if it is in memory; may be unaligned */
    int64_t strides[STORED_MAX_RANK]; /* of `data`, in elements */
} StoredTensor;

/* 0 for STORED_OTHER. */
int64_t cvy_stored_type_bytes(StoredType type);
double cvy_stored_load(StoredType type, const char *data, int64_t index);

/* Sets the count from the shape, and the strides to C's order. False for a negative or overflowing size. */
bool cvy_stored_make_dense(StoredTensor *tensor);
bool cvy_stored_is_dense(const StoredTensor *tensor);
/* Of a tensor in memory, by its index in C's order. */
double cvy_stored_element(const StoredTensor *tensor, int64_t index);
void cvy_stored_gather(const StoredTensor *tensor, float *values);

typedef struct {
    char text[200];
} ShapeText;

/* "[64, 3, 7, 7]", for use within one expression. */
ShapeText cvy_shape_text(const int64_t *shape, int rank);
