/* What several families are made of, under torchvision's tensor names. */
#pragma once

#include "models/zoo/zoo.h"

/* A centred convolution NAME.0, a batch norm NAME.1 and perhaps an activation. Zero is each field's usual
 * value. */
typedef struct {
    int64_t channels;
    int kernel, stride, groups;
    const char *activation;
    double epsilon;
} ConvUnit;

convoy_tensor cvy_zoo_unit(convoy_model *model, Name name, convoy_tensor x, ConvUnit unit);
/* A 1x1 convolution with bias. */
convoy_tensor cvy_zoo_pointwise(convoy_model *model, Name name, convoy_tensor x, int64_t channels);
/* Squeeze-and-excitation. */
convoy_tensor cvy_zoo_excite(convoy_model *model, Name name, convoy_tensor x, int64_t squeezed,
                             const char *activation, const char *gate);
/* The nearest multiple of 8 that is not a tenth smaller. */
int cvy_zoo_round_channels(double channels);

#define ZERO_SPREAD                                                                                          \
    { SPREAD_NORMAL, 0 }
