/* Queues instructions on a worker's device. Nothing here allocates. */
#pragma once

#include "exec/watchdog.h"

typedef convoy_status CallRunner(Worker *worker, Side side, const CallRange *calls, convoy_error *err);

CallRunner cvy_worker_run_calls;
convoy_status cvy_worker_execute(Worker *worker, const InstructionList *list, const Instruction *instruction,
                                 CallRunner *run, convoy_error *err);
/* Also keeps the worker's times and trace. */
convoy_status cvy_worker_execute_timed(Worker *worker, const InstructionList *list,
                                       const Instruction *instruction, CallRunner *run, convoy_error *err);
/* Waits until the worker's compute lane is idle. */
convoy_status cvy_worker_drain(Worker *worker, convoy_error *err);

/* Time spent waiting is only known where the host keeps pace with the device. */
static inline bool cvy_engine_keeps_pace(const Engine *engine) {
    return engine->config.trace || engine->config.profile;
}
