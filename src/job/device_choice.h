/* Looking for devices. */
#pragma once

#include "backend/backend.h"
#include "convoy/options.h"

/* What the options ask of any back end; `options` may be NULL, and must outlive the result. */
BackendConfig cvy_backend_config(const convoy_options *options);
/* Finds and probes a back end. Where a card is there but convoy cannot use it, the status is
 * CONVOY_ERROR_DEVICE. */
convoy_status cvy_backend_try(const char *name, const BackendConfig *config, const BackendOps **backend,
                              BackendProbe *probe, convoy_error *err);
