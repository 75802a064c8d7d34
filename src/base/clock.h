#pragma once

#include <stdint.h>
#include <time.h>

/* Monotonic time. */
static inline int64_t cvy_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline double cvy_seconds_since(int64_t start_ns) {
    return (double)(cvy_now_ns() - start_ns) * 1e-9;
}
