/* Waiting for another process in short slices, so that a time-out or a stop request ends the wait. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <stdbool.h>

enum { WAIT_SLICE_MS = 100 };

typedef struct {
    double timeout_seconds; /* 0: none */
    bool (*should_stop)(void *user);
    void *user;
} Patience;

/* Call it after each fruitless slice. `silence` begins the message, as in "no batch came from". */
static inline convoy_status cvy_keep_waiting(const Patience *patience, int64_t start_ns, const char *silence,
                                             const char *peer, convoy_error *err) {
    if (patience->should_stop && patience->should_stop(patience->user))
        return CVY_FAIL(err, CONVOY_STOPPED, "stopped while waiting for %s", peer);
    if (patience->timeout_seconds > 0 && cvy_seconds_since(start_ns) >= patience->timeout_seconds)
        return CVY_FAIL(err, CONVOY_ERROR_PEER,
                        "timed out: %s %s for %g s; check that the other side is running, or raise `timeout`",
                        silence, peer, patience->timeout_seconds);
    return CONVOY_OK;
}
