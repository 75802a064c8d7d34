/* Looking for devices. */
#pragma once

#include "backend/backend.h"
#include "config/config.h"

BackendConfig cvy_backend_config(const Config *config);
/* Finds and probes a back end. Where a card is there but convoy cannot use it, the status is
 * CONVOY_ERROR_DEVICE. */
convoy_status cvy_backend_try(const char *name, const BackendConfig *config, const BackendOps **backend,
                              BackendProbe *probe, convoy_error *err);
