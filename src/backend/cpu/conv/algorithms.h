/* The ways to compute a convolution node. */
#pragma once

#include "backend/cpu/kernel_set.h"
#include "base/sizes.h"

#define cvy_conv_direct CVY_ISA_SYMBOL(cvy_conv_direct)
#define cvy_conv_direct_weight_grad CVY_ISA_SYMBOL(cvy_conv_direct_weight_grad)
#define cvy_conv_grouped CVY_ISA_SYMBOL(cvy_conv_grouped)
#define cvy_conv_grouped_weight_grad CVY_ISA_SYMBOL(cvy_conv_grouped_weight_grad)
#define cvy_conv_winograd CVY_ISA_SYMBOL(cvy_conv_winograd)
#define cvy_conv_winograd_weight_grad CVY_ISA_SYMBOL(cvy_conv_winograd_weight_grad)

typedef struct {
    const NodeSpec *spec;
    KernelSettings settings;
    bool paired;           /* multiplies in bf16 */
    void *const *operands; /* NULL while planning */
    float *scratch;
} ConvCall;

/* So many percent of a core's second-level cache, in words. Smaller blocks than those for 1 MiB lose more in
 * packing than they gain. */
static inline int64_t cache_share(ConvCall call, double percent) {
    return (int64_t)((double)cvy_max(call.settings.cache_bytes, 1 << 20) * percent / 400);
}

typedef struct {
    int64_t (*scratch_words)(ConvCall call);
    void (*run)(ConvCall call, Team *team);
    bool (*keeps_input)(ConvCall call); /* whether it takes X_KEPT; NULL for never */
} ConvAlgorithm;

/* The first of each kind serves both the forward pass and the data gradient. */
extern const ConvAlgorithm cvy_conv_direct, cvy_conv_direct_weight_grad;
extern const ConvAlgorithm cvy_conv_winograd, cvy_conv_winograd_weight_grad;
extern const ConvAlgorithm cvy_conv_grouped, cvy_conv_grouped_weight_grad;
