/* The fusions that get a kernel of their own, with 16-byte accesses and no test for absent stages. A node
 * takes the first row with exactly its operands and stages, and all of its activations. */
#pragma once

#include "backend/cuda/kernels/activations.h"

#define MAPPED (HAS(X) | HAS(RESULT))
#define NORMED (MAPPED | HAS(COEF))
#define RECTIFIED (FEATURE_ACTIVATION | ONLY_RELU)
#define ACTIVATED (FEATURE_ACTIVATION | CUDA_ACTIVATIONS)
#define JOINED_AFTER_GATE (HAS(GATE) | ONLY_RELU | FEATURE_GATE_FIRST | HAS(ADDEND))
#define EXCITED (HAS(ADDEND) | HAS(ADDEND_SCALE)) /* the gradient of a squeeze-and-excitation's product */
#define NORM_SUMS (HAS(GRAD_SUMS) | HAS(BN_INPUT) | HAS(BN_MOMENTS))
#define NORM_GATE (HAS(GATE) | HAS(GATE_COEF) | NORM_SUMS)
#define NORM_UNDONE (HAS(GATE) | HAS(GATE_COEF) | HAS(GRAD_TABLE) | HAS(BN_INPUT))
#define ONLY_RELU ACTIVATION_BIT(ACTIVATION_RELU)

/* Such a row reads the two as one. */
#define GATES_BY_BN_INPUT(pattern) (!(~(pattern) & (HAS(GATE_COEF) | HAS(BN_INPUT))))

/* ROW(the plain sibling's name, its anchor, the pattern) */
#define TUNED_MAPS(ROW)                                                                                      \
    ROW("map", Map, HAS(X) | HAS(MOMENTS))                                                                   \
    ROW("map", Map, HAS(X) | HAS(TARGET))                                                                    \
    ROW("map", Map, HAS(X) | HAS(BN_INPUT) | HAS(TARGET2))                                                   \
    ROW("map", Map, HAS(X) | NORM_SUMS)                                                                      \
    ROW("map", Map, MAPPED | ACTIVATED)                                                                      \
    ROW("map", Map, MAPPED | HAS(SCALE))                                                                     \
    ROW("map", Map, MAPPED | HAS(ADDEND))                                                                    \
    ROW("map", Map, NORMED)                                                                                  \
    ROW("map", Map, NORMED | RECTIFIED)                                                                      \
    ROW("map", Map, NORMED | RECTIFIED | HAS(BITS))                                                          \
    ROW("map", Map, NORMED | ACTIVATED)                                                                      \
    ROW("map", Map, NORMED | HAS(ADDEND))                                                                    \
    ROW("map", Map, NORMED | HAS(SCALE) | HAS(ADDEND))                                                       \
    ROW("map", Map, NORMED | HAS(ADDEND) | RECTIFIED)                                                        \
    ROW("map", Map, NORMED | HAS(ADDEND) | RECTIFIED | HAS(BITS))                                            \
    ROW("map", Map, NORMED | HAS(ADDEND) | HAS(ADDEND_COEF) | RECTIFIED)                                     \
    ROW("map", Map, NORMED | HAS(ADDEND) | HAS(ADDEND_COEF) | RECTIFIED | HAS(BITS))                         \
    ROW("map", Map, MAPPED | HAS(GATE) | CUDA_ACTIVATIONS)                                                   \
    ROW("map", Map, MAPPED | HAS(GATE_BITS) | ONLY_RELU)                                                     \
    ROW("map", Map, HAS(X) | NORM_GATE | ONLY_RELU)                                                          \
    ROW("map", Map, HAS(X) | NORM_GATE | CUDA_ACTIVATIONS)                                                   \
    ROW("map", Map, MAPPED | NORM_GATE | CUDA_ACTIVATIONS)                                                   \
    ROW("map", Map, MAPPED | NORM_UNDONE | ONLY_RELU)                                                        \
    ROW("map", Map, MAPPED | NORM_UNDONE | CUDA_ACTIVATIONS)                                                 \
    ROW("map", Map, MAPPED | HAS(ADDEND) | NORM_SUMS)                                                        \
    ROW("map", Map, MAPPED | HAS(ADDEND) | HAS(GATE) | NORM_SUMS | ONLY_RELU)                                \
    ROW("map", Map, MAPPED | HAS(ADDEND) | HAS(GATE_BITS) | NORM_SUMS | ONLY_RELU)                           \
    ROW("map", Map, MAPPED | JOINED_AFTER_GATE)                                                              \
    ROW("map", Map, MAPPED | JOINED_AFTER_GATE | NORM_SUMS)                                                  \
    ROW("bn_grad_apply", NormGrad, MAPPED | HAS(BN_INPUT) | HAS(WEIGHT))                                     \
    ROW("bn_grad_apply", NormGrad, MAPPED | HAS(BN_INPUT) | HAS(WEIGHT) | HAS(ADDEND))                       \
    ROW("bn_grad_apply", NormGrad, MAPPED | HAS(BN_INPUT) | HAS(WEIGHT) | OTHER_NORM_SUMS)

#define TUNED_POOLS(ROW)                                                                                     \
    ROW("max_pool", MaxPool, MAPPED | HAS(ARGMAX) | HAS(X_COEF) | FEATURE_X_ACTIVATION | ONLY_RELU)          \
    ROW("max_pool_grad", MaxPoolGrad, HAS(X) | HAS(INDICES) | NORM_GATE | ONLY_RELU)                         \
    ROW("max_pool_grad", MaxPoolGrad, MAPPED | HAS(INDICES) | NORM_UNDONE | ONLY_RELU)                       \
    ROW("spread", Spread, HAS(X) | EXCITED | NORM_GATE | CUDA_ACTIVATIONS)                                   \
    ROW("spread", Spread, MAPPED | EXCITED | NORM_UNDONE | CUDA_ACTIVATIONS)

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
