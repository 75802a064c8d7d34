/* oneDNN's descriptions of a convolution node. Only descriptors.c differs between its versions 2 and 3. */
#pragma once

#include <dnnl.h>

#include "ops/ops.h"

static inline const TensorSpec *cvy_onednn_filter(const NodeSpec *spec) {
    return &spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_WEIGHT];
}

/* Its scratchpad is left to the caller. */
dnnl_status_t cvy_onednn_describe(dnnl_engine_t engine, const NodeSpec *spec, dnnl_primitive_desc_t *out);

/* Between the convolution's own filter layout and ours with whole blocks, in the direction that it needs. */
dnnl_status_t cvy_onednn_describe_reorder(dnnl_engine_t engine, const NodeSpec *spec,
                                          const_dnnl_primitive_desc_t convolution,
                                          dnnl_primitive_desc_t *out);
