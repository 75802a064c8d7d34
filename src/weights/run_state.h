/* All that a run must remember beside its tensors. */
#pragma once

#include "io/json.h"

typedef struct {
    int64_t step;         /* steps taken */
    int64_t data_step;    /* the place in the data; differs from `step` once the global batch has changed */
    int64_t global_batch; /* the unit of data_step */
    int64_t images;       /* trained on */
    int64_t skipped_steps, skipped_images;
    int64_t clean_steps;   /* since the loss scale last changed */
    int64_t failed_steps;  /* in a row, that a lower loss scale would not have saved */
    int64_t first_batches; /* num_batches_tracked of the weights that the run began with */
    int64_t closed_step;   /* where an epoch was last validated and reported */
    int64_t epoch_images, epoch_correct;
    int64_t best_epoch;    /* 0 before the first validation */
    int64_t metrics_bytes; /* of metrics.jsonl, so that a resume drops the lines of lost steps */
    double loss_scale, loss, epoch_loss_sum;
    double seconds, step_seconds;
    double top1, top5, validation_loss, best_top1, seconds_to_best;
    double class_weights_hash; /* 0 without any */
} RunState;

/* A JSON object, which the caller frees. */
convoy_status cvy_run_state_format(const RunState *state, char **text, convoy_error *err);
/* False where the text is not such an object. */
bool cvy_run_state_parse(const char *text, RunState *state);
