/* The named tensors of a model: its parameters and running statistics. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { NAME_CAPACITY = 128 };

typedef enum {
    VARIABLE_CONV_WEIGHT,
    VARIABLE_LINEAR_WEIGHT,
    VARIABLE_BIAS, /* follows its filter, if it has one */
    VARIABLE_LAYER_SCALE,
    /* A batch norm's four follow each other in this order. A layer norm has the first two. */
    VARIABLE_BN_SCALE,
    VARIABLE_BN_SHIFT,
    VARIABLE_RUNNING_MEAN,
    VARIABLE_RUNNING_VARIANCE
} VariableKind;

typedef struct {
    char name[NAME_CAPACITY]; /* torchvision's */
    VariableKind kind;
    int rank;
    int64_t shape[4]; /* in PyTorch's order (K, C, R, S); 1 beyond the rank */
    int64_t count;
    int layer;
    bool is_head;
    bool ends_residual_branch; /* a scale that may start at zero */
    float initial_value;       /* of a layer scale */
} Variable;

/* What is kept for each value of a parameter. plan/lower/slots.c has a row for each. */
typedef enum {
    SLOT_VALUE,
    SLOT_OPTIMIZER0,
    SLOT_OPTIMIZER1,
    SLOT_AVERAGE,
    SLOT_GRADIENT,
    SLOT_COUNT
} VariableSlot;

static inline bool cvy_variable_is_parameter(const Variable *variable) {
    return variable->kind < VARIABLE_RUNNING_MEAN;
}
