/* The back end that defines what each op means: plain loops on one thread, which compute in double. */
#pragma once

#include "backend/backend.h"

extern const BackendOps cvy_reference_backend;

/* Its kernels need no instance, so tests call them directly. */
int64_t cvy_reference_scratch_bytes(const NodeSpec *spec);
void cvy_reference_run(const NodeSpec *spec, void *const operands[ROLE_COUNT], void *scratch);
