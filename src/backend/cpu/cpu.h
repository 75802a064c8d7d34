/* The back end for processors: threaded vector kernels in the best variant that this one runs. */
#pragma once

#include "backend/backend.h"

extern const BackendOps cvy_cpu_backend;

/* The names that BackendConfig.isa takes in this build, slowest first, and NULL past the last. */
const char *cvy_cpu_isa_name(int index);
