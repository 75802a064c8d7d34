/* The one way that a node joins a model. A model's nodes do not depend on the image size, so applying them in
 * turn to an empty model makes the same network, with the same tensor ids. */
#pragma once

#include "ir/model.h"

/* What the op's variables, if it has any, are made from. */
typedef struct {
    const char *name;    /* "conv1" gives "conv1.weight" */
    int64_t channels;    /* OP_CONV: of the result */
    bool is_linear;      /* OP_CONV: a 1x1 filter that files hold as a matrix */
    float initial_value; /* OP_LAYER_SCALE */
} NewVariables;

/* `node` names its feature maps alone. Checks it, adds its variables and returns its result; or keeps the
 * mistake for convoy_model_finish, and returns 0. */
convoy_tensor cvy_model_apply(convoy_model *model, Node node, NewVariables variables);

#define CVY_MISTAKE(model, ...) (cvy_error_set(&(model)->mistake, CONVOY_ERROR_USAGE, __VA_ARGS__), 0)
