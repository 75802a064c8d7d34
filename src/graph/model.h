/* A finished model: its forward graph for one image, its layers and its variables. */
#pragma once

#include "convoy/model.h"
#include "graph/variable.h"

int cvy_model_variable_count(const convoy_model *model);
const Variable *cvy_model_variable(const convoy_model *model, int index);
int cvy_model_layer_count(const convoy_model *model);
const char *cvy_model_layer_name(const convoy_model *model, int layer);
