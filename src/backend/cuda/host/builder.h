/* Makes cuDNN's descriptors. After the first failure, the calls on a builder do nothing. */
#pragma once

#include <cudnn.h>

#include "base/array.h"

typedef cudnnBackendDescriptor_t Descriptor;
/* Owns descriptors, which must outlive the plans made from them. */
typedef CVY_ARRAY(Descriptor) Descriptors;

typedef struct {
    Descriptors *owner;
    cudnnStatus_t status;
} DescriptorBuilder;

static inline Descriptor create(DescriptorBuilder *builder, cudnnBackendDescriptorType_t type) {
    Descriptor descriptor = NULL;
    if (!builder->status && !CVY_RESERVE(*builder->owner, builder->owner->count + 1))
        builder->status = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    if (!builder->status)
        builder->status = cudnnBackendCreateDescriptor(type, &descriptor);
    if (!builder->status)
        builder->owner->items[builder->owner->count++] = descriptor;
    return descriptor;
}

static inline void set(DescriptorBuilder *builder, Descriptor descriptor, cudnnBackendAttributeName_t name,
                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (!builder->status)
        builder->status = cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

static inline void attach(DescriptorBuilder *builder, Descriptor descriptor, cudnnBackendAttributeName_t name,
                          Descriptor part) {
    set(builder, descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
}

/* Returns how many values there are. */
static inline int64_t get(DescriptorBuilder *builder, Descriptor descriptor, cudnnBackendAttributeName_t name,
                          cudnnBackendAttributeType_t type, int64_t capacity, void *values) {
    int64_t count = 0;
    if (!builder->status)
        builder->status = cudnnBackendGetAttribute(descriptor, name, type, capacity, &count, values);
    return builder->status ? 0 : count;
}

static inline Descriptor finalize(DescriptorBuilder *builder, Descriptor descriptor) {
    if (!builder->status)
        builder->status = cudnnBackendFinalize(descriptor);
    return descriptor;
}
