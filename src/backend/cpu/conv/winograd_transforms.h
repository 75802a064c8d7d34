/* Moves feature maps and filters to and from the Winograd domain. A stack's first row and column stand for
 * the beginnings of the block and the ranges. */
#pragma once

#include "backend/cpu/conv/filters.h"
#include "backend/cpu/conv/finish.h"
#include "backend/cpu/conv/winograd_tiles.h"

#define cvy_winograd_inputs CVY_ISA_SYMBOL(cvy_winograd_inputs)
#define cvy_winograd_filters CVY_ISA_SYMBOL(cvy_winograd_filters)
#define cvy_winograd_outputs CVY_ISA_SYMBOL(cvy_winograd_outputs)
#define cvy_winograd_output_grads CVY_ISA_SYMBOL(cvy_winograd_output_grads)
#define cvy_winograd_filter_grads CVY_ISA_SYMBOL(cvy_winograd_filter_grads)

enum { WINOGRAD_SPAN = 64 };

void cvy_winograd_inputs(const TileBlock *block, Range channels, GatherFormat format, Stack to);
/* `filters` itself is not paired. */
void cvy_winograd_filters(const Filters *filters, bool paired, Range depth, Range columns, Stack to);
/* Runs the epilogue on at most WINOGRAD_SPAN columns. */
void cvy_winograd_outputs(const TileBlock *block, Stack from, Range columns, const Epilogue *epilogue);

void cvy_winograd_output_grads(const TileBlock *block, const TensorSpec *shape, const void *dy, Range columns,
                               Stack to);
/* Adds to a gradient in the stored layout. */
void cvy_winograd_filter_grads(Stack from, bool paired, Range channels, Range columns,
                               const TensorSpec *shape, float *gradient);
