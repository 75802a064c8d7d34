/* The choice among the compiled variants of the kernels. */
#pragma once

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/vector_ops.h"

typedef struct {
    const char *name;
    unsigned needs; /* CPU_HAS_ bits */
    const VectorKernels *vector;
    const ConvKernels *conv;
} Variant;

/* The variant named, or for NULL and "auto" the fastest that a processor with these features runs. */
convoy_status cvy_variant_choose(const char *name, unsigned features, const Variant **out, convoy_error *err);
