/* What the machine's GPUs are, and whether one can run a job. */
#pragma once

#include "backend/backend.h"

convoy_status cvy_cuda_probe(const BackendConfig *config, BackendProbe *probe, convoy_error *err);
/* The probe's checks alone. On success the GPU is current, and `description` names it. */
convoy_status cvy_cuda_admit(const BackendConfig *config, char *description, size_t capacity,
                             convoy_error *err);

void cvy_cuda_add_fact(BackendProbe *probe, const char *key, const char *format, ...) CVY_PRINTF(3);
/* The driver's release, clocks and power, as far as its management library gives them. */
void cvy_cuda_add_driver_facts(BackendProbe *probe, int gpu);
