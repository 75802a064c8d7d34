/* A checkpoint is a sealed weights file that also holds the optimizer's tensors, and in its metadata the
 * run's state, its settings and the identity of its data. Nothing in it depends on the parallelism. */
#pragma once

#include "weights/run_state.h"
#include "weights/tensors.h"

/* What tells one run's data sets from another's. */
typedef struct {
    char training[96], validation[96];
} DataIdentity;

/* Collective. */
convoy_status cvy_checkpoint_save(const Snapshot *snapshot, const RunState *state, const DataIdentity *data,
                                  const char *path, convoy_error *err);
/* Checks that the run in `now` may go on from the file, warns of what has changed, and replaces the fresh
 * `state`. The caller closes *out, also after a failure. */
convoy_status cvy_checkpoint_open(const char *path, const Snapshot *now, const DataIdentity *data,
                                  const convoy_logger *logger, RunState *state, TensorFile **out,
                                  convoy_error *err);
