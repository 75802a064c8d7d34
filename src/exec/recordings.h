/* These run on the worker's own thread. */
#pragma once

#include "exec/interpreter.h"

convoy_status cvy_recordings_open(Worker *worker, convoy_error *err);
/* A recording may hold communication, and so must go before the fabric does. */
convoy_status cvy_recordings_discard(Worker *worker, convoy_error *err);
/* Queues a whole list; the device may still be busy on return. */
convoy_status cvy_worker_run_list(Worker *worker, ListKind kind, convoy_error *err);
