/* What the data commands share: the data set and the training loader that their options describe. */
#pragma once

#include "convoy/data.h"
#include "frame/command.h"

typedef struct {
    convoy_dataset *dataset;
    convoy_loader_options options;
    convoy_interpolation interpolation;
    convoy_loader *loader;
} DataInput;

/* --workers, or else a thread for each usable core. */
int cvy_data_workers(const Invocation *call);
/* Opens --data, applies --labels, and fills `options` for training. Close it even after a failure. */
convoy_status cvy_data_input_prepare(Invocation *call, convoy_split split, DataInput *input,
                                     convoy_error *err);
/* The same for the training split, and starts a loader of `steps` batches (0: without end). */
convoy_status cvy_data_input_open(Invocation *call, DataInput *input, int64_t steps, convoy_error *err);
static inline convoy_status cvy_data_input_start(DataInput *input, const convoy_loader_options *options,
                                                 convoy_error *err) {
    return convoy_loader_create_with(input->dataset, options, input->interpolation, &input->loader, err);
}
/* The images of one split, whether or not they have labels. */
convoy_status cvy_data_input_unlabelled(Invocation *call, const char *split, DataInput *input,
                                        convoy_error *err);
void cvy_data_input_close(DataInput *input);
