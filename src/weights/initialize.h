/* First values of a model's variables. */
#pragma once

#include "convoy/model.h"

#include <stdbool.h>

typedef struct {
    uint64_t seed;
    bool zeroes_residuals;
    double head_std; /* negative for PyTorch's uniform rule */
} InitialRule;

/* torchvision's distributions, in PyTorch's order. The bits depend on the seed and the variable's name and
 * shape alone. */
void cvy_initialize_variable(const convoy_model *model, int index, const InitialRule *rule, float *values);
