#include "exec/watchdog.h"

#include <math.h>

#include "base/clock.h"
#include "base/sizes.h"

enum {
    GIVEN_UP = -1,
    GRACE_SECONDS = 1, /* lets a fabric's own time-out, which knows more of the cause, come first */
    MOST_SECONDS_AFTER_FAILURE = 15
};

void cvy_worker_enter_device(Worker *worker) {
    if (!cvy_worker_device(worker)->is_host)
        worker->in_device_since_ns = cvy_now_ns();
}

convoy_status cvy_worker_leave_device(Worker *worker, convoy_status status) {
    if (worker->in_device_since_ns && atomic_exchange(&worker->in_device_since_ns, 0) == GIVEN_UP)
        pthread_exit(NULL);
    return status;
}

bool cvy_watchdog_inspect(Engine *engine, convoy_error *reason) {
    double timeout = engine->config.backend_config.timeout_seconds;
    for (Worker *worker = engine->workers; timeout > 0 && worker < engine->workers + engine->worker_count;
         worker++) {
        int64_t since_ns = worker->in_device_since_ns;
        if (since_ns <= 0)
            continue;
        if (!engine->failed_ns && cvy_seconds_since(since_ns) > timeout + GRACE_SECONDS) {
            cvy_error_set(
                reason, CONVOY_ERROR_DEVICE,
                "%s did not finish its work in %g s; check it with nvidia-smi, try `no-graph`, or raise "
                "`timeout`",
                worker->machines[SIDE_DEVICE].backend->description, timeout);
            return true;
        }
        if (engine->failed_ns &&
            cvy_seconds_since(cvy_max(since_ns, engine->failed_ns)) >
                fmin(timeout, MOST_SECONDS_AFTER_FAILURE) &&
            atomic_compare_exchange_strong(&worker->in_device_since_ns, &since_ns, GIVEN_UP)) {
            engine->is_abandoned = true;
            engine->busy_workers--;
        }
    }
    return false;
}
