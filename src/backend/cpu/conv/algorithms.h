/* The ways to compute a convolution node. */
#pragma once

#include "backend/cpu/conv/conv.h"

#define cvy_conv_direct CVY_ISA_SYMBOL(cvy_conv_direct)
#define cvy_conv_direct_weight_grad CVY_ISA_SYMBOL(cvy_conv_direct_weight_grad)
#define cvy_conv_winograd CVY_ISA_SYMBOL(cvy_conv_winograd)
#define cvy_conv_winograd_weight_grad CVY_ISA_SYMBOL(cvy_conv_winograd_weight_grad)

typedef struct {
    const NodeSpec *spec;
    void *const *operands;
    float *scratch;
} ConvCall;

typedef struct {
    const char *name;
    int64_t (*scratch_words)(const NodeSpec *spec, int threads);
    void (*run)(ConvCall call, Team *team, int threads);
} ConvAlgorithm;

/* The first of each kind serves both the forward pass and the data gradient. */
extern const ConvAlgorithm cvy_conv_direct, cvy_conv_direct_weight_grad;
extern const ConvAlgorithm cvy_conv_winograd, cvy_conv_winograd_weight_grad;
