/* A thread that is blocked in a GPU's driver cannot watch the clock, so the thread that waits for it does. */
#pragma once

#include "exec/worker.h"

/* These stand around a call that may block on the device. The second passes the status on, but ends the
 * thread if the worker was given up meanwhile. */
void cvy_worker_enter_device(Worker *worker);
convoy_status cvy_worker_leave_device(Worker *worker, convoy_status status);

/* With the engine's lock held. Fills `reason` and gives true where a worker has been blocked for the
 * time-out. Once the engine has failed, it gives up the workers that even that does not free. */
bool cvy_watchdog_inspect(Engine *engine, convoy_error *reason);
