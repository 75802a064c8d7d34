/* What torch.save and torch.jit.save write: a zip of a pickle and its storages, or before PyTorch 1.6 a row
 * of pickles and then the storages. Each tensor is named by the keys and attributes that lead to it, such as
 * "state_dict.conv1.weight". Nothing in the file is run. */
#pragma once

#include "io/tensor_file.h"

bool cvy_is_torch_file(const TensorFile *file);
TensorIndexer cvy_torch_index;
