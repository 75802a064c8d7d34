/* Writes a worker's three instruction lists. */
#pragma once

#include "plan/step/update.h"

void cvy_list_training(StepBuilder *step);
void cvy_list_evaluation(const WorkerPlan *worker, InstructionList *list);
/* Gives all replicas the weights and running statistics of the first. */
void cvy_list_broadcast(const WorkerPlan *worker, InstructionList *list);
