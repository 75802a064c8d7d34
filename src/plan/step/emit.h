/* Appends to a worker's instruction lists. A lack of memory is noted in the list. */
#pragma once

#include "plan/step/worker.h"

void cvy_emit(InstructionList *list, Instruction instruction);
/* A run of calls, with the collectives that its calls ask for between its parts. */
void cvy_emit_run(const WorkerPlan *worker, InstructionList *list, Instruction run);
/* A buffer that lives from the first instruction that names it to the last, or to that one's wait. */
Place cvy_new_buffer(InstructionList *list, int64_t size_bytes);
Place cvy_fixed_place(const WorkerPlan *worker, Side side, Region region, int64_t offset_bytes);

/* Starts a collective on a range of a block's elements, among the stage's replicas; nothing if there is one.
 */
void cvy_emit_collective(const WorkerPlan *worker, InstructionList *list, CommKind kind, Region region,
                         Interval range, int root);
/* Nothing if no communication is under way. */
void cvy_emit_wait(InstructionList *list, const char *label);
/* Starts to send to, or receive from, another station of the worker's pipeline what the turn has made. */
void cvy_emit_transfer(const WorkerPlan *worker, InstructionList *list, CommKind kind, int peer, Turn sender,
                       Place place, int64_t size_bytes);
/* Copies a range of a region's floats to the given side. */
void cvy_emit_copy(const WorkerPlan *worker, InstructionList *list, Side to, Region region, Interval range);

/* Sets the buffers' lifetimes and offsets, from `base_bytes` on. Returns the arena's end, or -1. */
int64_t cvy_list_place_buffers(InstructionList *list, int64_t base_bytes);
