/* How other programs name the tensors of a network that convoy knows by torchvision's names. */
#pragma once

#include "io/tensor_file.h"
#include "ir/variable.h"

#define BATCH_COUNTER "num_batches_tracked"

/* Drops, in place, what wrappers such as DistributedDataParallel and torch.compile put into a name. */
void cvy_name_unwrap(char *name);
/* Whether a name, without the network's prefix, is of something that scoring does not need. */
bool cvy_name_is_bookkeeping(const char *name);
/* Whether it begins as people name a classifier. */
bool cvy_name_is_of_head(const char *name);
/* Whether `name` is `ending`, or ends with a dot and then `ending`. */
bool cvy_name_ends_with(const char *name, const char *ending);

/* A family of timm or transformers. Its tensors are matched by their order, which their names give. */
typedef struct {
    const char *library;
    const char *first_tensor;
    const char *words; /* of the names, in the order of the computation */
    bool is_ambiguous; /* networks that compute differently have the same tensors */
} ForeignLayout;

/* NULL where the file has none. `first` is then the first tensor, and gives the prefix. */
const ForeignLayout *cvy_foreign_layout(const TensorFile *file, const StoredTensor **first);
void cvy_foreign_sort(const ForeignLayout *layout, const StoredTensor **tensors, size_t count);
/* Whether a tensor is, by the end of its name, the kind of variable that this one is. */
bool cvy_foreign_is_kind(const TensorFile *file, const StoredTensor *tensor, const Variable *variable);
