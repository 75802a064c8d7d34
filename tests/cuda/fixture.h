/* The cuda back end for a test program: on the stand-ins where it was built for them, else on a real GPU. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/module.h"
#include "base/module.h"
#include "base/sizes.h"
#include "cuda/standin/standin.h"
#include "support/check.h"

enum { EXIT_SKIPPED = 77 };

#ifdef CVY_HAVE_STANDIN
enum { USES_STANDIN = true };
#else
enum { USES_STANDIN = false };
#endif

static inline const BackendOps *cuda_ops(void) {
    convoy_error err;
    const BackendOps *ops;
    ASSERT_OK(cvy_cuda_backend_load(&ops, &err));
    return ops;
}

static inline Standin *standin(void) {
    convoy_error err;
    void *address;
    ASSERT_OK(cvy_module_load("cuda", "convoy_standin", &address, &err));
    return address;
}

/* Without a usable GPU the program ends as skipped, unless CONVOY_REQUIRE_GPU is set. */
static inline int count_gpus_or_skip(void) {
    convoy_error err;
    BackendProbe probe;
    if (cuda_ops()->probe(&(BackendConfig){0}, &probe, &err) == CONVOY_OK)
        return probe.device_count;
    printf("no GPU: %s\n", err.message);
    exit(USES_STANDIN || getenv("CONVOY_REQUIRE_GPU") ? EXIT_FAILURE : EXIT_SKIPPED);
}

static inline void require_standin(void) {
    if (USES_STANDIN)
        return;
    puts("skipped: the stand-ins need the CUDA toolkit, cuDNN 9.8 or later, and NCCL");
    exit(EXIT_SKIPPED);
}

static inline Backend *open_cuda(BackendConfig config) {
    convoy_error err;
    Backend *backend;
    ASSERT_OK(cuda_ops()->open(&config, &backend, &err));
    return backend;
}

/* After each test. */
static inline int check_and_reset_standin(void **state) {
    (void)state;
    if (!USES_STANDIN)
        return 0;
    Standin *shared = standin();
    int64_t leaked = shared->live_objects;
    *shared = (Standin){STANDIN_DEFAULTS};
    if (leaked != 0)
        print_error("%lld CUDA objects were not released\n", (long long)leaked);
    return leaked != 0;
}

#define CUDA_TEST(function) cmocka_unit_test_teardown(function, check_and_reset_standin)
