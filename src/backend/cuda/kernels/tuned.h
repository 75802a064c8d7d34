/* The fusions that get a kernel of their own, with 16-byte accesses and no test for absent stages. A node
 * takes the first row with exactly its operands and stages, and all of its activations. */
#pragma once

#include "backend/cuda/kernels/activations.h"

#define MAPPED (HAS(X) | HAS(RESULT))
#define NORMED (MAPPED | HAS(COEF))
#define RECTIFIED (FEATURE_ACTIVATION | ONLY_RELU)
#define NORM_SUMS (HAS(GRAD_SUMS) | HAS(BN_INPUT) | HAS(BN_MOMENTS))
#define NORM_GATE (HAS(GATE) | HAS(GATE_COEF) | NORM_SUMS)
#define ONLY_RELU ACTIVATION_BIT(ACTIVATION_RELU)

/* ROW(the plain sibling's name, its anchor, the pattern) */
#define TUNED_MAPS(ROW)                                                                                      \
    ROW("map", Map, HAS(X) | HAS(MOMENTS))                                                                   \
    ROW("map", Map, HAS(X) | NORM_SUMS)                                                                      \
    ROW("map", Map, NORMED)                                                                                  \
    ROW("map", Map, NORMED | RECTIFIED)                                                                      \
    ROW("map", Map, NORMED | FEATURE_ACTIVATION | CUDA_ACTIVATIONS)                                          \
    ROW("map", Map, NORMED | HAS(ADDEND) | RECTIFIED)                                                        \
    ROW("map", Map, NORMED | HAS(ADDEND) | HAS(ADDEND_COEF) | RECTIFIED)                                     \
    ROW("map", Map, MAPPED | HAS(ADDEND))                                                                    \
    ROW("map", Map, MAPPED | NORM_GATE | ONLY_RELU)                                                          \
    ROW("map", Map, MAPPED | NORM_GATE | CUDA_ACTIVATIONS)                                                   \
    ROW("map", Map, MAPPED | HAS(ADDEND) | HAS(GATE) | NORM_SUMS | ONLY_RELU)                                \
    ROW("bn_grad_apply", NormGrad, MAPPED | HAS(BN_INPUT) | HAS(WEIGHT))

#define TUNED_POOLS(ROW)                                                                                     \
    ROW("max_pool", MaxPool, MAPPED | HAS(ARGMAX) | HAS(X_COEF) | FEATURE_X_ACTIVATION | ONLY_RELU)          \
    ROW("max_pool_grad", MaxPoolGrad, MAPPED | HAS(INDICES) | NORM_GATE | ONLY_RELU)

#define ACTIVATED_X (HAS(X_COEF) | FEATURE_X_ACTIVATION | CUDA_ACTIVATIONS)
#define LAYER_FACTS (HAS(X) | HAS(WEIGHT) | HAS(SUMMARY))

#define TUNED_LAYER_NORMS(ROW)                                                                               \
    ROW("layer_norm", LayerNorm, LAYER_FACTS | HAS(BETA) | HAS(RESULT))                                      \
    ROW("layer_norm", LayerNorm, LAYER_FACTS | HAS(DY) | HAS(RESULT) | HAS(TARGET) | HAS(TARGET2))

/* These rows name a kernel in place of an anchor. */
#define TUNED_REDUCTIONS(ROW)                                                                                \
    ROW("image_sums", image_sums_kernel, MAPPED)                                                             \
    ROW("image_sums", image_sums_kernel, MAPPED | ACTIVATED_X)                                               \
    ROW("image_sums", image_sums_kernel, MAPPED | HAS(DY))                                                   \
    ROW("image_sums", image_sums_kernel, MAPPED | HAS(DY) | ACTIVATED_X)                                     \
    ROW("pixel_sums", pixel_sums_kernel, HAS(X) | HAS(SUMMARY))                                              \
    ROW("pixel_sums", pixel_sums_kernel, LAYER_FACTS | HAS(DY))

#define TUNED_KERNELS(MAP_ROW, POOL_ROW)                                                                     \
    TUNED_MAPS(MAP_ROW) TUNED_LAYER_NORMS(MAP_ROW) TUNED_POOLS(POOL_ROW) TUNED_REDUCTIONS(POOL_ROW)
