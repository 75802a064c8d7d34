/* Our own convolutions, in all three directions and with every stage of ops.h. They keep no state: blocking
 * follows from the node and the settings, so there is nothing to prepare or release. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/isa.h"
#include "backend/cpu/team.h"

/* The filter block (cvy_filter_index) that every variant needs, whatever the filter's shape. */
enum { CONV_FILTER_BLOCK = 16 };

typedef struct {
    int threads; /* the size of the team */
    bool no_winograd;
} ConvSettings;

typedef struct {
    KernelInfo (*query)(const NodeSpec *spec, ConvSettings settings);
    void (*run)(const NodeSpec *spec, ConvSettings settings, Team *team, void *const operands[ROLE_COUNT],
                void *scratch);
} ConvKernels;

#define CVY_DECLARE_CONV_KERNELS(isa) extern const ConvKernels cvy_conv_kernels_##isa;
CVY_FOR_EACH_ISA(CVY_DECLARE_CONV_KERNELS)
