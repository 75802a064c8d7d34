#pragma once

#include "plan/stage.h"

enum { MAX_BATCH = 1 << 20, MAX_CHUNKS = 4096, MAX_WORKERS = 1 << 16 };

/* Checks a request and fills in its defaults. */
convoy_status cvy_job_resolve(const PlanRequest *request, Job *job, convoy_error *err);
