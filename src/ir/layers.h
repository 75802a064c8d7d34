/* Finds the layers of a model that has no marks: the units that pipelines cut between and recomputation
 * repeats. */
#pragma once

#include "ir/model.h"

/* Leaves a model of several layers as it is. Reports a lack of memory through the model's graph. */
void cvy_model_find_layers(convoy_model *model);
