/* Whether a file's tensors suit a model, which built-in model they suit, and their values. */
#pragma once

#include "ir/variable.h"
#include "weights/match.h"

typedef struct {
    char text[NAME_CAPACITY + 32];
} TensorName;

/* PyTorch's count of the batches that a batch norm has seen, from the name of its running variance. Empty
 * where that is not named as PyTorch does. */
TensorName cvy_weights_counter_name(const char *variance);

/* The built-in model that the body comes nearest to, or NULL where it is like none. */
convoy_status cvy_weights_recognize(const TensorFile *file, const char **name, bool *fits, convoy_error *err);
/* The classes of the file's head, or 0 where it has none that the model can run. One logit counts as two
 * classes. The classes of `model` do not matter. */
convoy_status cvy_weights_count_classes(const TensorFile *file, const convoy_model *model, int *classes,
                                        convoy_error *err);
/* Names the first tensors that are missing, misshapen or unknown to the model. Logs what was taken for what.
 */
convoy_status cvy_weights_check(const TensorFile *file, const convoy_model *model, bool replaces_head,
                                const convoy_logger *logger, convoy_error *err);

/* These are for a file that has passed that check. */

/* Whether the file gives a variable, or it starts afresh. */
bool cvy_weights_give(const WeightsMatch *match, const convoy_model *model, int variable, bool replaces_head);
/* Values that are not finite are an error. */
convoy_status cvy_weights_read(const TensorFile *file, const WeightsMatch *match, const convoy_model *model,
                               int variable, float *values, convoy_error *err);
/* The batches that the file's batch norms have seen; 0 where it does not say. */
int64_t cvy_weights_count_batches(const TensorFile *file);
