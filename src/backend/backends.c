#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/cuda/module.h"
#include "backend/reference/reference.h"
#include "base/sizes.h"

static const BackendOps *const built_in[] = {&cvy_cpu_backend, &cvy_reference_backend};

convoy_status cvy_backend_find(const char *name, const BackendOps **out, convoy_error *err) {
    if (strcmp(name, "cuda") == 0)
        return cvy_cuda_backend_load(out, err);
    for (int i = 0; i < CVY_COUNT_OF(built_in); i++)
        if (strcmp(name, built_in[i]->name) == 0) {
            *out = built_in[i];
            return CONVOY_OK;
        }
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown device '%s'; use auto, cpu, cuda or reference", name);
}
