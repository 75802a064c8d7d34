/* The back end for processors: threaded vector kernels in the best variant that this one runs. */
#pragma once

#include "backend/backend.h"

extern const BackendOps cvy_cpu_backend;
