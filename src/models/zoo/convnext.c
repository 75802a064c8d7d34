/* ConvNeXt. */
#include "models/zoo/blocks.h"

#define NORM_EPSILON 1e-6

typedef struct {
    int width, deep_blocks; /* the third stage's; the others have 3 */
    double drop_path;
} ConvNext;

static convoy_tensor add_norm(convoy_model *model, Name name, convoy_tensor x) {
    return convoy_model_layer_norm(model, name.text, x, NORM_EPSILON);
}

static convoy_tensor add_linear(convoy_model *model, Name name, convoy_tensor x, int features) {
    return convoy_model_bias(model, name.text, convoy_model_dense(model, name.text, x, features));
}

static convoy_tensor add_patches(convoy_model *model, Name name, convoy_tensor x, int channels, int side) {
    return convoy_model_conv_with(model, name.text, x, channels, (convoy_window){side, side, side},
                                  (convoy_conv_options){.has_bias = true});
}

static convoy_tensor add_block(convoy_model *model, Name name, convoy_tensor x, int width, double drop_path) {
    convoy_tensor y = convoy_model_conv_with(model, cvy_name("%s.block.0", name.text).text, x, width,
                                             convoy_window_centered(7, 7, 1),
                                             (convoy_conv_options){.groups = width, .has_bias = true});
    y = add_norm(model, cvy_name("%s.block.2", name.text), y);
    y = convoy_model_activation(model, add_linear(model, cvy_name("%s.block.3", name.text), y, 4 * width),
                                "gelu");
    y = add_linear(model, cvy_name("%s.block.5", name.text), y, width);
    y = convoy_model_layer_scale(model, cvy_name("%s.layer_scale", name.text).text, y, 1e-6);
    return convoy_model_add(model, convoy_model_drop_path(model, y, drop_path), x);
}

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    const ConvNext *net = design;
    model->spreads = (InitialSpreads){{SPREAD_NORMAL, 0.02}, ZERO_SPREAD, {SPREAD_NORMAL, 0.02}, ZERO_SPREAD};
    model->drop_path = net->drop_path;
    convoy_tensor x = add_patches(model, cvy_name("features.0.0"), convoy_model_input(model), net->width, 4);
    x = add_norm(model, cvy_name("features.0.1"), x);
    for (int stage = 0, done = 0; stage < 4; stage++) {
        if (stage > 0) {
            x = add_norm(model, cvy_name("features.%d.0", 2 * stage), x);
            x = add_patches(model, cvy_name("features.%d.1", 2 * stage), x, net->width << stage, 2);
        }
        for (int block = 0; block < (stage == 2 ? net->deep_blocks : 3); block++)
            x = add_block(model, cvy_name("features.%d.%d", 2 * stage + 1, block), x, net->width << stage,
                          net->drop_path * done++ / (net->deep_blocks + 8));
    }
    x = add_norm(model, cvy_name("classifier.0"), convoy_model_global_avg_pool(model, x));
    return convoy_model_linear(model, "classifier.2", x, classes);
}

const ZooEntry cvy_zoo_convnext[] = {{"convnext_tiny", 224, build, &(const ConvNext){96, 9, 0.1}},
                                     {"convnext_small", 224, build, &(const ConvNext){96, 27, 0.4}},
                                     {"convnext_base", 224, build, &(const ConvNext){128, 27, 0.5}},
                                     {"convnext_large", 224, build, &(const ConvNext){192, 27, 0.5}},
                                     {NULL}};
