/* A descriptor of real cuDNN, with a copy of its attributes. */
#pragma once

#include <cudnn.h>
#include <string.h>

#include "cuda/standin/convolution.h"

typedef struct Described {
    cudnnBackendDescriptor_t real;
    cudnnBackendDescriptorType_t type;
    struct Described *graph; /* of an engine configuration, and of its engine */
    int plan_count;          /* of a graph: those that have been executed */
    int plan_number;         /* of a plan, among those, from 1 */
    int attribute_count;
    struct {
        cudnnBackendAttributeName_t name;
        int64_t count, values[STANDIN_MOST_STEPS + 1];
    } attributes[8];
} Described;

static inline int position_of(const Described *described, cudnnBackendAttributeName_t name) {
    for (int i = 0; i < described->attribute_count; i++)
        if (described->attributes[i].name == name)
            return i;
    standin_fail("cuDNN attribute %d is not set", name);
}

static inline const void *attribute(const Described *described, cudnnBackendAttributeName_t name) {
    return described->attributes[position_of(described, name)].values;
}

static inline int64_t count_of(const Described *described, cudnnBackendAttributeName_t name) {
    return described->attributes[position_of(described, name)].count;
}

static inline void *pointer(const Described *described, cudnnBackendAttributeName_t name) {
    void *value;
    memcpy(&value, attribute(described, name), sizeof value);
    return value;
}

/* What a graph computes, on the tensors of a variant pack. It counts their bytes. */
StandinConvolution standin_bind_graph(const Described *graph, const Described *pack, int gpu);
