#include "ir/model.h"

#include <stdlib.h>

int cvy_model_variable_count(const convoy_model *model) {
    return (int)model->variables.count;
}

const Variable *cvy_model_variable(const convoy_model *model, int index) {
    return &model->variables.items[index];
}

int cvy_model_layer_count(const convoy_model *model) {
    return (int)model->layers.count;
}

const char *cvy_model_layer_name(const convoy_model *model, int layer) {
    return model->layers.items[layer].text;
}

const char *convoy_model_name(const convoy_model *model) {
    return model->name;
}

int convoy_model_image_size(const convoy_model *model) {
    return model->image_size;
}

int convoy_model_classes(const convoy_model *model) {
    return (int)cvy_graph_tensor(&model->graph, model->scores)->c;
}

int64_t convoy_model_parameters(const convoy_model *model) {
    int64_t total = 0;
    for (int64_t i = 0; i < model->variables.count; i++)
        if (cvy_variable_is_parameter(&model->variables.items[i]))
            total += model->variables.items[i].count;
    return total;
}

void convoy_model_destroy(convoy_model *model) {
    if (!model)
        return;
    cvy_graph_release(&model->graph);
    free(model->variables.items);
    free(model->layers.items);
    free(model);
}
