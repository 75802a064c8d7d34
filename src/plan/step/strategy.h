/* An update strategy is the instructions that turn each replica's gradients into the same new weights. The
 * loss is already divided by the global batch, so a sum over the replicas is the mean gradient. */
#pragma once

#include "plan/step/update.h"

typedef struct {
    bool updates_own_share;    /* else each replica keeps all optimizer state and updates everything */
    bool shares_whole_tensors; /* else the shares are equal ranges */
    bool can_compress, can_update_on_host;
    /* Optional: emits the step's last turn itself, with communication between its parts. */
    void (*overlap)(StepBuilder *step, Instruction backward);
    /* Completes the sum of at least the worker's share. */
    void (*reduce)(StepBuilder *step);
    /* Optional: spreads the updated shares. */
    void (*spread)(StepBuilder *step);
} Strategy;

const Strategy *cvy_strategy(UpdateStrategy strategy);
