/* From a request to its set-up. */
#pragma once

#include "plan/step/setup.h"

/* Checks the request, which names its schedule. The caller releases the set-up, also after a failure. */
convoy_status cvy_setup_create(const PlanRequest *request, PlanSetup *setup, convoy_error *err);
void cvy_setup_release(PlanSetup *setup);
