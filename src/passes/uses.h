/* For each tensor, the nodes that use it. */
#pragma once

#include "ir/graph.h"

typedef struct {
    int32_t node;
    int32_t next; /* index of the tensor's next use; 0 ends the chain */
} Use;

typedef struct {
    int32_t *first; /* by tensor */
    CVY_ARRAY(Use) uses;
} Uses;

/* Covers the roles below `end_role`; a node that uses a tensor twice is listed once. */
Uses cvy_uses_create(Graph *graph, int end_role);
void cvy_uses_add(Uses *uses, Graph *graph, TensorId id, int32_t node);
void cvy_uses_release(Uses *uses);
