/* A finished model: its forward graph for one image, its layers and its variables. */
#pragma once

#include "convoy/model.h"
#include "ir/graph.h"
#include "ir/variable.h"

typedef struct {
    char text[NAME_CAPACITY];
} LayerName;

/* How filters and biases start. Zero stands for the ResNets' way: He's normal values by fan-out for
 * convolutions, and PyTorch's default for the rest. */
typedef enum {
    SPREAD_USUAL,
    SPREAD_NORMAL, /* with the deviation given, which may be 0 */
    SPREAD_HE_FAN_OUT,
    SPREAD_HE_FAN_IN,
    SPREAD_UNIFORM_FAN_IN, /* PyTorch's default */
    SPREAD_UNIFORM_FAN_OUT
} SpreadKind;

typedef struct {
    SpreadKind kind;
    double deviation;
} Spread;

typedef struct {
    Spread conv, conv_bias, linear, linear_bias;
} InitialSpreads;

struct convoy_model {
    char name[NAME_CAPACITY];
    int image_size;
    bool is_builtin;      /* its name builds it */
    double norm_momentum; /* of its batch norms; 0 leaves it to the option */
    double drop_path;     /* the rate that a built-in network's stochastic depth rises to */
    InitialSpreads spreads;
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
