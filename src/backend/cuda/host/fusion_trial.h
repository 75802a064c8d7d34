/* Sets cuDNN's fused engines against the engine and the pass that they would replace. */
#pragma once

#include "backend/cuda/host/ready_node.h"

/* Replaces the unfused `*node` where a fused engine gives its results on random operands, and sooner. */
convoy_status cvy_fusion_try(CudaBackend *cuda, const NodeSpec *spec, ReadyNode **node, convoy_error *err);
