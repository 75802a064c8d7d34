/* The prologue and the epilogue of ops.h, on one strip. Every kernel of this back end runs them from here. */
#pragma once

#include "backend/cpu/stages/activations.h"

#define PLAIN_PROLOGUE (HAS(X_COEF) | FEATURE_X_ACTIVATION | ACTIVATION_BIT(ACTIVATION_RELU))
#define CPU_PROLOGUE (PLAIN_PROLOGUE | HAS(X_SCALE) | ACTIVATIONS_BEYOND_RELU)
#define NORM_SUMS (HAS(GRAD_SUMS) | HAS(BN_INPUT) | HAS(BN_MOMENTS))
#define ANY_SUMS (HAS(MOMENTS) | HAS(GRAD_SUMS))
#define CPU_EPILOGUE                                                                                         \
    (HAS(COEF) | HAS(SCALE) | HAS(ADDEND) | HAS(ADDEND_COEF) | HAS(ADDEND_SCALE) | FEATURE_ACTIVATION |      \
     HAS(GATE) | HAS(GATE_COEF) | FEATURE_GATE_FIRST | ANY_SUMS | NORM_SUMS |                                \
     ACTIVATION_BIT(ACTIVATION_RELU) | ACTIVATIONS_BEYOND_RELU)

VEC_INLINE void apply_coef(Features stage, const View *coef, Strip at, Vec *v) {
    if (at.features & stage) {
        EACH_VALUE(i, at)
        v[i] = vec_fma(v[i], strip_coefficient(coef, 0, at, i), strip_coefficient(coef, 1, at, i));
    }
}

VEC_INLINE void apply_scale(Features stage, const View *scale, Strip at, Vec *v) {
    if (at.features & stage) {
        Vec factors[STRIP];
        strip_load(scale,
                   (Strip){at.of_pixels ? 1 : at.count, false, at.dtype, 0, at.mask, 0, at.image, at.channel},
                   factors);
        EACH_VALUE(i, at) v[i] *= factors[column_of(at, i)];
    }
}

VEC_INLINE void apply_norm_gradient(const View *table, Strip at, Vec *v, const Vec *inputs) {
    EACH_VALUE(i, at) {
        Vec a = strip_coefficient(table, 0, at, i), b = strip_coefficient(table, 1, at, i);
        Vec d = strip_coefficient(table, 2, at, i), mean = strip_coefficient(table, 3, at, i);
        v[i] = vec_fma(a, v[i], vec_fma(b, inputs[i] - mean, d));
    }
}

typedef struct {
    Features features;
    Activation activation;
    View coef, scale;
    int64_t image_pixels;
} Prologue;

static inline Prologue prologue_of(const NodeSpec *spec, void *const *operands) {
    Activation kind = spec->stages.x_activation;
    return (Prologue){(cvy_spec_features(spec) & (HAS(X_COEF) | HAS(X_SCALE))) |
                          (kind ? FEATURE_X_ACTIVATION | ACTIVATION_BIT(kind) : 0),
                      kind, view_in(spec, operands, ROLE_X_COEF), view_in(spec, operands, ROLE_X_SCALE),
                      spec->operands[ROLE_X].h * spec->operands[ROLE_X].w};
}

VEC_INLINE void apply_prologue(const Prologue *prologue, Strip at, Vec *v) {
    apply_coef(HAS(X_COEF), &prologue->coef, at, v);
    if (at.features & FEATURE_X_ACTIVATION)
        activate(prologue->activation, at, v);
    apply_scale(HAS(X_SCALE), &prologue->scale, at, v);
}

/* Sums for a vector of channels. Moments are taken about a pivot, at first the first value seen, so that a
 * large mean does not swamp the variance. */
typedef struct {
    Vec pivot, deviations, squares;
    Vec gradients, products;
    int64_t count;
} ChannelSums;

typedef struct {
    Features features; /* with HAS(RESULT) */
    Stages stages;
    View coef, scale, addend, addend_coef, addend_scale, gate, gate_coef, bn_input, bn_moments, result;
    int64_t image_pixels;
    ChannelSums *sums; /* the caller's, one for each vector of channels */
} Epilogue;

/* A result that the caches cannot hold is written without being read first. */
static inline bool is_worth_streaming(const TensorSpec *tensor, const void *data) {
    const int64_t cache_bytes = 6 << 20, bytes = cvy_dtype_bytes(tensor->dtype);
    return (tensor->dtype == DTYPE_F32 || (VEC_HAS_BF16_DOT && tensor->dtype == DTYPE_BF16)) &&
           cvy_spec_pixels(tensor) * tensor->c * bytes >= cache_bytes &&
           ((uintptr_t)data | (uintptr_t)((tensor->c | tensor->pixel_stride) * bytes)) % 64 == 0;
}

static inline Epilogue epilogue_of(const NodeSpec *spec, void *const *operands) {
    const TensorSpec *shape = &spec->operands[cvy_spec_has(spec, ROLE_RESULT) ? ROLE_RESULT : ROLE_X];
    NodeSpec bare = *spec;
    bare.stages.x_activation = ACTIVATION_NONE;
    Epilogue e = {cvy_spec_features(&bare) & (CPU_EPILOGUE | HAS(RESULT)),
                  spec->stages,
                  view_in(spec, operands, ROLE_COEF),
                  view_in(spec, operands, ROLE_SCALE),
                  view_in(spec, operands, ROLE_ADDEND),
                  view_in(spec, operands, ROLE_ADDEND_COEF),
                  view_in(spec, operands, ROLE_ADDEND_SCALE),
                  view_in(spec, operands, ROLE_GATE),
                  view_in(spec, operands, ROLE_GATE_COEF),
                  view_in(spec, operands, ROLE_BN_INPUT),
                  view_in(spec, operands, ROLE_BN_MOMENTS),
                  view_in(spec, operands, ROLE_RESULT),
                  shape->h * shape->w};
    e.result.streams = is_worth_streaming(&spec->operands[ROLE_RESULT], e.result.data) &&
                       e.result.data != operands[ROLE_X] && e.result.data != e.addend.data;
    return e;
}

/* The sums of a few strips on the same channels, which stay in registers until tally_end. */
typedef struct {
    ChannelSums columns[STRIP];
    bool has_pivot;
} StripSums;

VEC_INLINE void tally_begin(const Epilogue *e, Strip at, StripSums *tally) {
    const ChannelSums *earlier =
        at.features & HAS(MOMENTS) ? e->sums + (uint64_t)at.channel / VEC_LANES : NULL;
    tally->has_pivot = earlier && earlier->count > 0;
    EACH_VALUE(i, at) {
        ChannelSums *sums = &tally->columns[i];
        sums->deviations = sums->squares = sums->gradients = sums->products = vec_zero();
        sums->pivot = at.features & HAS(MOMENTS) ? earlier[column_of(at, i)].pivot : vec_zero();
    }
}

VEC_INLINE void tally_values(const Epilogue *e, Strip at, const Vec *v, StripSums *tally) {
    if (at.features & HAS(MOMENTS)) {
        if (__builtin_expect(!tally->has_pivot, 0)) {
            EACH_VALUE(i, at) tally->columns[i].pivot = v[i];
            tally->has_pivot = true;
        }
        EACH_VALUE(i, at) {
            ChannelSums *sums = &tally->columns[column_of(at, i)];
            Vec offset = v[i] - sums->pivot;
            sums->deviations += offset;
            sums->squares = vec_fma(offset, offset, sums->squares);
        }
    }
    if (at.features & HAS(GRAD_SUMS)) {
        Vec inputs[STRIP];
        strip_load(&e->bn_input, at, inputs);
        EACH_VALUE(i, at) {
            ChannelSums *sums = &tally->columns[column_of(at, i)];
            sums->gradients += v[i];
            sums->products =
                vec_fma(v[i], inputs[i] - strip_coefficient(&e->bn_moments, 0, at, i), sums->products);
        }
    }
}

VEC_INLINE void tally_end(const Epilogue *e, Strip at, const StripSums *tally, int64_t pixels) {
    at.count = at.of_pixels ? 1 : at.count;
    if (at.features & HAS(MOMENTS)) {
        ChannelSums *sums = e->sums + (uint64_t)at.channel / VEC_LANES;
        EACH_VALUE(i, at) {
            sums[i].pivot = tally->columns[i].pivot;
            sums[i].deviations += tally->columns[i].deviations;
            sums[i].squares += tally->columns[i].squares;
            sums[i].count += pixels;
        }
    }
    if (at.features & HAS(GRAD_SUMS)) {
        ChannelSums *sums = e->sums + (uint64_t)at.channel / VEC_LANES;
        EACH_VALUE(i, at) {
            sums[i].gradients += tally->columns[i].gradients;
            sums[i].products += tally->columns[i].products;
        }
    }
}

VEC_INLINE void apply_gate(const Epilogue *e, Strip at, Vec *v) {
    Vec inputs[STRIP];
    strip_load(&e->gate, at, inputs);
    apply_coef(HAS(GATE_COEF), &e->gate_coef, at, inputs);
    multiply_by_slope(e->stages.gate, at, inputs, v);
}

/* Takes the anchor's values through every stage, and stores them. */
VEC_INLINE void apply_epilogue(const Epilogue *e, Strip at, Vec *v, StripSums *tally) {
    apply_coef(HAS(COEF), &e->coef, at, v);
    apply_scale(HAS(SCALE), &e->scale, at, v);
    if (at.features & FEATURE_GATE_FIRST)
        apply_gate(e, at, v);
    if (at.features & HAS(ADDEND)) {
        Vec addends[STRIP];
        strip_load(&e->addend, at, addends);
        apply_coef(HAS(ADDEND_COEF), &e->addend_coef, at, addends);
        apply_scale(HAS(ADDEND_SCALE), &e->addend_scale, at, addends);
        EACH_VALUE(i, at) v[i] += addends[i];
    }
    if (at.features & FEATURE_ACTIVATION)
        activate(e->stages.activation, at, v);
    if (at.features & HAS(GATE) && !(at.features & FEATURE_GATE_FIRST))
        apply_gate(e, at, v);
    tally_values(e, at, v, tally);
    if (at.features & HAS(RESULT))
        strip_store(&e->result, at, v);
}
