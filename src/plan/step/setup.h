#pragma once

#include "plan/step/station.h"

enum { MAX_BATCH = 1 << 20, MAX_CHUNKS = 4096, MAX_WORKERS = 1 << 16 };

/* Checks a request and fills in its defaults. */
convoy_status cvy_setup_resolve(const PlanRequest *request, PlanSetup *setup, convoy_error *err);
