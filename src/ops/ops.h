/* What every op means. Feature maps are NHWC, in fp32, bf16 or fp16; all that one node touches share a type,
 * except where noted. Parameters, their gradients and per-channel tables are fp32. A table [k, C] is a
 * tensor of k pixels, so row i begins at i * pixel_stride.
 *
 * A node is   X -> prologue -> anchor op -> epilogue -> RESULT.   Each stage is present where its operand or
 * activation is. "x * coef" is short for x * coef[0][c] + coef[1][c]. A scale is a feature map of one pixel
 * an image, and "x * scale" is short for x * scale[n][c].
 *
 *   Prologue, on the X of OP_CONV, OP_CONV_WEIGHT_GRAD, OP_SCALE_GRAD and the forward pools; padding stays
 *   padding:
 *     X_COEF        x = x * X_COEF
 *     x_activation  x = f(x)
 *     X_SCALE       x = x * X_SCALE
 *   With X_KEPT, on OP_CONV and OP_CONV_DATA_GRAD, it reads a second map and stores its result there, which
 *   may be the memory of X or of X_OTHER:
 *     X_TABLE       x = what OP_BN_GRAD_APPLY makes of x, X_OTHER and this table
 *     otherwise     x += X_OTHER * X_OTHER_COEF, the factor being optional, ahead of x_activation
 *   Epilogue, on OP_MAP, OP_CONV, OP_CONV_DATA_GRAD, OP_AVG_POOL and the pools' gradients, in this order:
 *     COEF          v = v * COEF
 *     SCALE         v = v * SCALE
 *     ADDEND        v += ADDEND * ADDEND_COEF * ADDEND_SCALE, either factor being optional
 *     activation    v = f(v)
 *     GATE          v = v * f'(g), with g = GATE, or GATE * GATE_COEF; 0 where f'(g) is, whatever v.
 *                   gate_first moves this stage ahead of ADDEND. With stores_ungated, only the sums see it.
 *     GATE_BITS     ReLU's gate, from the BITS of its result
 *     GRAD_TABLE    v = what OP_BN_GRAD_APPLY makes of v, BN_INPUT and this table
 *     BITS          u8 [pixels, C / 8]: bit c % 8 of byte c / 8 says that RESULT > 0
 *     MOMENTS       [2, C] = the mean and the biased variance of v
 *     GRAD_SUMS     [2, C] = sum of v, sum of v * (BN_INPUT - BN_MOMENTS[0])
 *     TABLE         the RESULT of OP_BN_FINALIZE or OP_BN_GRAD_FINALIZE from those sums, with GAMMA for its
 *                   WEIGHT, and its BETA or its TARGETs. With MOMENTS, a TARGET is OP_BN_TRACK's.
 *   max(NaN, 0) is NaN, so that divergence shows in the loss. RESULT may be the same memory as ADDEND, and in
 *   OP_MAP, OP_BIAS and OP_BN_GRAD_APPLY as X. A pool's gradient with GRAD_SUMS may lack a RESULT.
 *
 *   OP_MAP               v = X. RESULT may be absent (sums only), and with no stages may differ in type (a
 *                        cast). Flat ranges come as one pixel of very many channels.
 *   OP_NORMALIZE_IMAGE   RESULT = X (u8 or f32, 3 channels) * image.scale + image.shift
 *   OP_CONV              v = X cross-correlated with WEIGHT, whose shape is (n = K, h = R, w = S, c = C /
 *                        groups). With 16-bit feature maps, the weights and the prologue's result may be
 *                        rounded to that type.
 *   OP_CONV_DATA_GRAD    v = the gradient of the convolution's input, from X, the gradient of its output
 *   OP_CONV_WEIGHT_GRAD  TARGET += the gradient of WEIGHT, from the convolution's input X and from DY
 *   OP_MAX_POOL          RESULT; and, if present, ARGMAX (u8) = r * window.width + s of the first maximum
 *   OP_MAX_POOL_GRAD     v = the gradient X scattered by INDICES, the forward ARGMAX
 *   OP_AVG_POOL(_GRAD)   the window may be the whole image. The divisor leaves out padding, or with
 *                        POOLING_COUNTS_PADDING only what lies beyond it. POOLING_ADAPTIVE gives row y of h
 *                        the rows from floor(y H / h) up to ceil((y + 1) H / h) of H; columns likewise.
 *   OP_COEF              RESULT [2, C] = WEIGHT, or 1 without it; BETA, or 0 without it
 *   OP_SCALE_GRAD        the sum of X * DY over each image's pixels: RESULT, a scale; or, summed over the
 *                        images too, added to TARGET[c]
 *   OP_LAYER_NORM        RESULT = u * WEIGHT + BETA, with u = (X - mean) * r and r = 1 / sqrt(variance +
 *                        norm.epsilon), over each pixel's channels
 *   OP_LAYER_NORM_GRAD   from the same X, with g = DY * WEIGHT and means over channels: RESULT = r * (g -
 *                        mean(g) - u * mean(g * u)); TARGET[c] += sum of DY * u; TARGET2[c] += sum of DY
 *   OP_TRANSPOSE         the elements, counted as if dense, are matrices of transpose.rows by
 *                        transpose.columns; RESULT, whatever its shape, holds the transpose of each
 *   OP_BIAS              RESULT = X + WEIGHT[c]
 *   OP_BIAS_GRAD         TARGET[c] += sum of X
 *   OP_BN_FINALIZE       from moments X, gamma WEIGHT and BETA: RESULT [2, C] = s, BETA - mean * s, with
 *                        s = gamma * r and r = 1 / sqrt(variance + norm.epsilon)
 *   OP_BN_TRACK          merges moments X of norm.count values into TARGET [3, C] = count, mean, sum of
 *                        squared deviations (Chan's rule)
 *   OP_BN_GRAD_FINALIZE  from sums X, BN_MOMENTS and gamma WEIGHT, with n = norm.count: TARGET += X[1] * r
 *                        (gamma's gradient), TARGET2 += X[0] (beta's), and RESULT [4, C] = a, b, d, mean,
 *                        with a = gamma * r, b = -a * r * r * X[1] / n, d = -a * X[0] / n
 *   OP_BN_GRAD_APPLY     RESULT = a * X + b * (BN_INPUT - mean) + d, from that table as WEIGHT. Of the
 *                        epilogue it has ADDEND alone. GRAD_SUMS are another batch norm's: of X, with
 *                        X_OTHER for its BN_INPUT.
 *   OP_BN_MERGE          from X [2k, C], the pairs of k equal groups: every pair of RESULT [2j, C] = their
 *                        means, the second plus norm.factor times the variance of the first. With a factor
 *                        of 1 that joins moments.
 *   OP_BN_POOL           from a tracked X [3, C]: RESULT [2, C] = (mean, unbiased variance) * norm.factor
 *   OP_BN_COMMIT         TARGET += norm.momentum * (X - TARGET), both [2, C]; gated. Any moving average.
 *   OP_LOSS              from fp32 scores X (n, 1, 1, classes) and i32 labels INDICES:
 *                        TARGET[SUMMARY_LOSS] += the summed cross-entropy, -sum of target * log softmax(X);
 *                        TARGET[SUMMARY_CORRECT] += the rows whose first maximum is their label
 *                        With e = label_smoothing, s = OTHER_SHARES[n] or 0, and w = WEIGHT[c] or 1:
 *                        target[c] = w * (e / classes + (1 - e) * share[c]), where the share is 1 - s for
 *                        the label, and s for OTHER_INDICES[n]
 *   OP_LOSS_GRAD         RESULT = (softmax(X) * sum of target - target) * CONTROL[CONTROL_LOSS_WEIGHT]
 *   OP_DROPOUT           RESULT = (X, or 1 without it) * cvy_dropout_factor, from the images' keys INDICES
 *   OP_ZERO              RESULT = 0 (dense)
 *   OP_SUM_SQUARES       TARGET[0] += sum of (X * u)^2, with u = CONTROL[CONTROL_UNSCALE], or 1 without it
 *   OP_OPTIMIZER         updates weights TARGET from gradients X, gated; see below
 *
 * "Gated" ops do nothing unless SUMMARY[SUMMARY_GRAD_SQUARES] and SUMMARY[SUMMARY_LOSS] are both finite.
 *
 * The optimizer takes g = X * CONTROL_UNSCALE * k, where k = min(1, clip_norm / (sqrt(GRAD_SQUARES) + 1e-6))
 * with clipping and 1 without. With rate r, decay d and momentum u, and state that starts at zero:
 *   SGD      g += d w; b = u b + g; w -= r (nesterov ? g + u b : b).  b is TARGET2, absent where u is 0.
 *   RMSprop  g += d w; s = alpha s + (1 - alpha) g g; q = g / (sqrt(s) + epsilon); b = u b + q; w -= r b.
 *            s is TARGET2; b is TARGET3, absent where u is 0.
 *   LARS     v = u v + r t (g + d w); w -= v.  v is TARGET2.  t = alpha |w| / (|g| + d |w| + epsilon), or 1
 *            if either norm is 0, with |g| = k sqrt(SUMMARY[norm_index]), |w| = sqrt(SUMMARY[norm_index+1]).
 *   AdamW    w *= 1 - r d; m = u m + (1 - u) g; s = alpha s + (1 - alpha) g g;
 *            w -= r (m / CONTROL_BIAS1) / (sqrt(s / CONTROL_BIAS2) + epsilon).  m is TARGET2, s is TARGET3.
 */
#pragma once

#include <assert.h>
#include <stddef.h>

#include "base/dtype.h"
#include "ir/node.h"

/* The fp32 tensor that the host writes before each step. */
enum {
    CONTROL_RATE,
    CONTROL_LOSS_WEIGHT, /* loss scale / global batch */
    CONTROL_UNSCALE,     /* 1 / loss scale */
    CONTROL_BIAS1,       /* 1 - beta1^t */
    CONTROL_BIAS2,       /* 1 - beta2^t */
    CONTROL_COUNT
};

/* The fp32 tensor that is summed over all workers before the update. LARS's sums follow these. */
enum { SUMMARY_LOSS, SUMMARY_CORRECT, SUMMARY_GRAD_SQUARES, SUMMARY_STOP, SUMMARY_COUNT };

/* Element (n, y, x, c) lies at ((n * h + y) * w + x) * pixel_stride + c. Where pixel_stride > c, the elements
 * between belong to other tensors and must not be written. Nothing is padded. */
typedef struct {
    int32_t dtype;           /* DType; DTYPE_NONE marks an absent operand */
    int32_t alignment_bytes; /* of the first element: a power of two, at most 64 */
    int64_t n, h, w, c, pixel_stride;
} TensorSpec;

/* A node apart from its graph: all that a back end sees. Equal nodes have equal bytes. */
typedef struct {
    int32_t op; /* OpId, below OP_KERNEL_COUNT */
    Stages stages;
    Attributes attributes;
    TensorSpec operands[ROLE_COUNT];
} NodeSpec;

static inline bool cvy_spec_has(const NodeSpec *spec, Role role) {
    return spec->operands[role].dtype != DTYPE_NONE;
}

static inline int64_t cvy_spec_pixels(const TensorSpec *tensor) {
    return tensor->n * tensor->h * tensor->w;
}

/* The map that a node's epilogue runs over, whether or not it is stored. */
static inline Role cvy_spec_extent(const NodeSpec *spec) {
    return cvy_spec_has(spec, ROLE_RESULT)     ? ROLE_RESULT
           : cvy_spec_has(spec, ROLE_BN_INPUT) ? ROLE_BN_INPUT
                                               : ROLE_X;
}

/* Of its own elements, and from its first to its last. */
static inline int64_t cvy_spec_dense_bytes(const TensorSpec *tensor) {
    return cvy_spec_pixels(tensor) * tensor->c * cvy_dtype_bytes((DType)tensor->dtype);
}

static inline int64_t cvy_spec_span_bytes(const TensorSpec *tensor) {
    return ((cvy_spec_pixels(tensor) - 1) * tensor->pixel_stride + tensor->c) *
           cvy_dtype_bytes((DType)tensor->dtype);
}

/* Each operand read or written once, and state both. */
static inline int64_t cvy_spec_bytes(const NodeSpec *spec) {
    int64_t total = spec->stages.gate_is_bn_input ? -cvy_spec_dense_bytes(&spec->operands[ROLE_GATE]) : 0;
    for (int role = 0; role < ROLE_COUNT; role++)
        total += (role < ROLE_FIRST_STATE ? 1 : 2) * cvy_spec_dense_bytes(&spec->operands[role]);
    return total;
}

/* All that a kernel must know of to run a node: its operands, activations and kind of window. A kernel states
 * the features that it takes, so that one added later is refused, and never ignored. */
typedef uint64_t Features;

#define ROLE_BIT(role) ((Features)1 << (role))
#define HAS(role) ROLE_BIT(ROLE_##role)
#define X_TO_RESULT (HAS(X) | HAS(RESULT))
#define X_TO_TARGET (HAS(X) | HAS(TARGET))
#define FEATURE_STORES_UNGATED ROLE_BIT(39)
#define FEATURE_X_ACTIVATION ROLE_BIT(40)
#define FEATURE_ACTIVATION ROLE_BIT(41)
#define FEATURE_GATE_FIRST ROLE_BIT(42)
#define FEATURE_GROUPS ROLE_BIT(43)
#define FEATURE_DILATION ROLE_BIT(44)
#define FEATURE_TWO_STRIDES ROLE_BIT(45)
#define FEATURE_COUNTS_PADDING ROLE_BIT(46)
#define FEATURE_ADAPTIVE ROLE_BIT(47)
#define ACTIVATION_BIT(activation) ROLE_BIT(48 + (activation)) /* in whichever stage */
static_assert(ROLE_BIT(ROLE_COUNT - 1) < FEATURE_STORES_UNGATED, "the roles come before the other features");

#define KEPT_PROLOGUE (HAS(X_OTHER) | HAS(X_OTHER_COEF) | HAS(X_TABLE) | HAS(X_KEPT))
#define LIGHTENED_STAGES (HAS(BITS) | HAS(GATE_BITS) | HAS(GRAD_TABLE) | FEATURE_STORES_UNGATED)
#define OTHER_NORM_SUMS (HAS(X_OTHER) | HAS(BN_MOMENTS) | HAS(GRAD_SUMS))
#define NORM_TABLE (HAS(TABLE) | HAS(GAMMA) | HAS(BETA) | HAS(TARGET) | HAS(TARGET2))
#define LOSS_TARGETS (HAS(INDICES) | HAS(OTHER_INDICES) | HAS(OTHER_SHARES) | HAS(WEIGHT))

static inline bool cvy_op_has_window(int32_t op) {
    return op >= OP_CONV && op <= OP_AVG_POOL_GRAD;
}

static inline Features cvy_spec_features(const NodeSpec *spec) {
    const Stages *stages = &spec->stages;
    const Window *window = &spec->attributes.window;
    Features features = (ACTIVATION_BIT(stages->x_activation) | ACTIVATION_BIT(stages->activation) |
                         ACTIVATION_BIT(stages->gate)) &
                        ~ACTIVATION_BIT(ACTIVATION_NONE);
    features |=
        (stages->x_activation ? FEATURE_X_ACTIVATION : 0) | (stages->activation ? FEATURE_ACTIVATION : 0) |
        (stages->gate_first ? FEATURE_GATE_FIRST : 0) | (stages->stores_ungated ? FEATURE_STORES_UNGATED : 0);
    for (int role = 0; role < ROLE_COUNT; role++)
        features |= cvy_spec_has(spec, (Role)role) ? ROLE_BIT(role) : 0;
    if (!cvy_op_has_window(spec->op))
        return features;
    return features | (window->groups != 1 ? FEATURE_GROUPS : 0) |
           (window->dilation_y != 1 || window->dilation_x != 1 ? FEATURE_DILATION : 0) |
           (window->stride_y != window->stride_x ? FEATURE_TWO_STRIDES : 0) |
           (window->pooling == POOLING_COUNTS_PADDING ? FEATURE_COUNTS_PADDING : 0) |
           (window->pooling == POOLING_ADAPTIVE ? FEATURE_ADAPTIVE : 0);
}

static inline bool cvy_spec_fits(const NodeSpec *spec, Features taken) {
    return !(cvy_spec_features(spec) & ~taken);
}

/* Filters are stored as [K / block][R][S][C][block], where the last block is narrower if K does not divide.
 * A block of 1 is KRSC, and one of K or more is RSCK. */
static inline int64_t cvy_filter_index(const TensorSpec *filter, int64_t block, int64_t k, int64_t r,
                                       int64_t s, int64_t c) {
    int64_t first = k - k % block, width = filter->n - first < block ? filter->n - first : block;
    return first * filter->h * filter->w * filter->c + ((r * filter->w + s) * filter->c + c) * width + k -
           first;
}

#ifdef __CUDACC__
#define CVY_ON_ANY_DEVICE __host__ __device__
#else
#define CVY_ON_ANY_DEVICE
#endif

CVY_ON_ANY_DEVICE static inline uint32_t cvy_scramble(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
}

/* For an element of one image, counted as if dense. It follows from no state, so that recomputation, the
 * gradient and every division of a batch see the same mask. */
CVY_ON_ANY_DEVICE static inline float cvy_dropout_factor(const Attributes *attributes, uint32_t key,
                                                         uint32_t element) {
    const uint32_t stream = cvy_scramble(key + attributes->dropout.site * 0x9e3779b9u);
    const uint32_t bits = cvy_scramble(stream ^ cvy_scramble(attributes->dropout.per_image ? 0 : element));
    const float probability = attributes->dropout.probability;
    return (float)(int32_t)(bits >> 8) < probability * 16777216.0f ? 0.0f : 1.0f / (1.0f - probability);
}

const char *cvy_op_name(OpId op);
/* The operations of the direct algorithm; 0 for all but convolutions. */
int64_t cvy_spec_flops(const NodeSpec *spec);
/* Such as "conv 3x3/1 32x56x56x64>64 +x_coef +x_relu +moments". */
void cvy_spec_describe(const NodeSpec *spec, char *text, size_t capacity);
