/* Moves variables between an engine and files, through a buffer of one tensor. All calls are collective. */
#pragma once

#include "convoy/options.h"
#include "exec/engine.h"
#include "io/safetensors.h"
#include "weights/initialize.h"
#include "weights/metadata.h"

/* A model on its devices. */
typedef struct {
    const convoy_model *model;
    Engine *engine;
    World *world;
} LiveModel;

/* All that goes into a weights file. */
typedef struct {
    LiveModel live;
    const convoy_options *options; /* as the job uses them */
    char *const *class_names;
    int class_count; /* of those that have a name */
    int64_t batches; /* that the batch norms have seen */
} Snapshot;

/* Loads the variables from `file`, and initializes those that it does not give: all, where it is NULL. */
convoy_status cvy_tensors_start(const LiveModel *live, const TensorFile *file, bool replaces_head,
                                const InitialRule *rule, convoy_error *err);
/* Loads variables and optimizer state from a checkpoint that rank 0 alone has open. */
convoy_status cvy_tensors_restore(const LiveModel *live, const TensorFile *checkpoint, convoy_error *err);
/* Sets the moving average of each variable that has one to its value; with `swaps`, also the reverse. */
convoy_status cvy_tensors_fill_average(const LiveModel *live, bool swaps, convoy_error *err);
/* With `run` metadata, which ends at a NULL key, the file is sealed and holds the optimizer's state. */
convoy_status cvy_tensors_save(const Snapshot *snapshot, const char *path, const MetadataEntry *run,
                               convoy_error *err);
