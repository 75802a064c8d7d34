/* Writes a worker's turns, with the transfers between them. */
#pragma once

#include "plan/step/update.h"

/* With a `step`, for training; else for evaluation. */
void cvy_emit_turns(const WorkerPlan *worker, InstructionList *list, StepBuilder *step);
