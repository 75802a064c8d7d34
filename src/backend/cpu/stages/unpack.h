/* Brings part of a feature map into scratch, as fp32 and through the prologue. */
#pragma once

#include "backend/cpu/isa.h"
#include "backend/cpu/stages/stages.h"

#define cvy_unpack CVY_ISA_SYMBOL(cvy_unpack)

/* Channel c of pixel p goes to to[(p - pixels.begin) * stride + c - channels.begin]. The rest of a pixel's
 * last vector is overwritten with finite values. */
void cvy_unpack(const View *map, const Prologue *prologue, Range pixels, Range channels, float *to,
                int64_t stride);
