/* A finished model: its forward graph for one image, its layers and its variables. */
#pragma once

#include "convoy/model.h"
#include "ir/graph.h"
#include "ir/variable.h"

typedef struct {
    char text[NAME_CAPACITY];
} LayerName;

struct convoy_model {
    char name[NAME_CAPACITY];
    int image_size;
    Graph graph;
    CVY_ARRAY(Variable) variables;
    CVY_ARRAY(LayerName) layers;
    TensorId input, scores; /* scores is 0 until the model is finished */
    convoy_error mistake;   /* the builder's first */
};

int cvy_model_variable_count(const convoy_model *model);
const Variable *cvy_model_variable(const convoy_model *model, int index);
int cvy_model_layer_count(const convoy_model *model);
const char *cvy_model_layer_name(const convoy_model *model, int layer);
