/* Turns a node into its launches and scratch. Plain C, compiled into both the core library and the module, so
 * that a plan made without a GPU is the plan that runs. */
#pragma once

#include "backend/cuda/lower/launch.h"

/* Calls `visit`, which may be NULL, for each launch in order; it must be NULL for a node that is declined. */
KernelInfo cvy_cuda_lower(const NodeSpec *spec, const BackendConfig *settings, LaunchVisitor *visit,
                          void *user);
