/* What each variant of the templates offers. Our own kernels keep no state: blocking follows from the node
 * and the settings, so there is nothing to prepare or release. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/isa.h"
#include "backend/cpu/team.h"

/* The filter block (cvy_filter_index) that every variant needs, whatever the filter's shape. */
enum { CONV_FILTER_BLOCK = 16 };

typedef struct {
    int threads; /* the size of the team */
    bool no_winograd, no_zero_skipping;
    int64_t first_cache_bytes, cache_bytes; /* of one core's first and second levels */
} KernelSettings;

typedef struct {
    KernelInfo (*query)(const NodeSpec *spec, KernelSettings settings);
    void (*run)(const NodeSpec *spec, KernelSettings settings, Team *team, void *const operands[ROLE_COUNT],
                void *scratch);
} KernelSet;

/* Runs a fixed amount of multiply-adds in registers, and returns their count of operations. */
typedef double SpinArithmetic(DType dtype);

/* The convolutions are in conv/, and all other ops in kernels/. */
#define CVY_DECLARE_KERNEL_SETS(isa)                                                                         \
    extern const KernelSet cvy_conv_kernels_##isa, cvy_vector_kernels_##isa;                                 \
    SpinArithmetic cvy_spin_arithmetic_##isa;
CVY_FOR_EACH_ISA(CVY_DECLARE_KERNEL_SETS)
