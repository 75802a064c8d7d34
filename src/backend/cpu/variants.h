/* The choice among the compiled variants of the kernels. */
#pragma once

#include "backend/cpu/kernel_set.h"

typedef struct {
    const char *name;
    unsigned needs; /* CPU_HAS_ bits */
    const KernelSet *vector, *conv;
    SpinArithmetic *spin_arithmetic;
} IsaVariant;

/* The variant named, or for NULL and "auto" the fastest that a processor with these features runs. */
convoy_status cvy_variant_choose(const char *name, unsigned features, const IsaVariant **out,
                                 convoy_error *err);

/* The names that BackendConfig.isa takes in this build, slowest first, and NULL past the last. */
const char *cvy_cpu_isa_name(int index);
