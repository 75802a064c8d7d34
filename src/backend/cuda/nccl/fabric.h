/* NCCL as a fabric, for workers that each have a GPU of their own. */
#pragma once

#include "backend/cuda/module.h"

/* Collective. Leaves *out NULL where the workers' NcclUse says so, and where two share a GPU, which NCCL
 * refuses. */
convoy_status cvy_nccl_fabric_create(const FabricConfig *config, const WorldCalls *world, Fabric **out,
                                     convoy_error *err);
