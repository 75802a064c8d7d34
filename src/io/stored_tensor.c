#include "io/stored_tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "base/sizes.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are read and written without swapping");

int64_t cvy_stored_type_bytes(StoredType type) {
    static const int64_t bytes[] = {
        [STORED_F32] = 4, [STORED_F16] = 2, [STORED_BF16] = 2, [STORED_F64] = 8,
        [STORED_I64] = 8, [STORED_I32] = 4, [STORED_U32] = 4,  [STORED_OTHER] = 0};
    return bytes[type];
}

#define LOAD(Type) (*(Type *)memcpy(&(Type){0}, data + index * (int64_t)sizeof(Type), sizeof(Type)))

double cvy_stored_load(StoredType type, const char *data, int64_t index) {
    switch (type) {
    case STORED_F32:
        return LOAD(float);
    case STORED_F16:
        return cvy_f16_to_float(LOAD(uint16_t));
    case STORED_BF16:
        return cvy_bf16_to_float(LOAD(uint16_t));
    case STORED_F64:
        return LOAD(double);
    case STORED_I64:
        return (double)LOAD(int64_t);
    case STORED_I32:
        return LOAD(int32_t);
    default:
        return LOAD(uint32_t);
    }
}

bool cvy_stored_make_dense(StoredTensor *tensor) {
    /* Sizes of 0 aside, so that no stride overflows either. */
    int64_t stride = 1;
    tensor->count = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        tensor->strides[axis] = stride;
        if (tensor->shape[axis] < 0 ||
            !cvy_checked_multiply(stride, cvy_max(tensor->shape[axis], 1), &stride) ||
            stride > INT64_MAX / 16)
            return false;
        tensor->count *= tensor->shape[axis];
    }
    return true;
}

bool cvy_stored_is_dense(const StoredTensor *tensor) {
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; stride *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride)
            return false;
    return true;
}

static int64_t position_of(const StoredTensor *tensor, int64_t index) {
    int64_t position = 0;
    for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->shape[axis--])
        position += index % tensor->shape[axis] * tensor->strides[axis];
    return position;
}

double cvy_stored_element(const StoredTensor *tensor, int64_t index) {
    return cvy_stored_load(tensor->type, tensor->data, position_of(tensor, index));
}

void cvy_stored_gather(const StoredTensor *tensor, float *values) {
    bool is_dense = cvy_stored_is_dense(tensor);
    int64_t run = is_dense ? tensor->count : tensor->shape[tensor->rank - 1];
    int64_t stride = is_dense ? 1 : tensor->strides[tensor->rank - 1];
    for (int64_t first = 0; first < tensor->count; first += run) {
        int64_t position = position_of(tensor, first);
        for (int64_t i = 0; i < run; i++)
            values[first + i] = (float)cvy_stored_load(tensor->type, tensor->data, position + i * stride);
    }
}

ShapeText cvy_shape_text(const int64_t *shape, int rank) {
    ShapeText result = {"["};
    size_t used = 1;
    for (int i = 0; i < rank; i++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64, i ? ", " : "",
                                 shape[i]);
    result.text[used] = ']';
    return result;
}
