/* DenseNet: each layer normalizes all that its block has made so far, and appends a few channels. */
#include "models/zoo/blocks.h"

typedef struct {
    int growth, layers[4];
} DenseNet;

static convoy_tensor add_normed_conv(convoy_model *model, Name name, const char *suffix, convoy_tensor x,
                                     int64_t channels, int kernel) {
    x = convoy_model_relu(model,
                          convoy_model_batch_norm(model, cvy_name("%s.norm%s", name.text, suffix).text, x));
    return convoy_model_conv(model, cvy_name("%s.conv%s", name.text, suffix).text, x, channels,
                             convoy_window_centered(kernel, kernel, 1));
}

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    const DenseNet *net = design;
    model->spreads = (InitialSpreads){.conv = {SPREAD_HE_FAN_IN}, .linear_bias = ZERO_SPREAD};
    convoy_tensor x = convoy_model_conv(model, "features.conv0", convoy_model_input(model), 2 * net->growth,
                                        convoy_window_centered(7, 7, 2));
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "features.norm0", x));
    x = convoy_model_max_pool(model, x, convoy_window_centered(3, 3, 2));
    for (int block = 1; block <= 4; block++) {
        for (int layer = 1; layer <= net->layers[block - 1]; layer++) {
            Name name = cvy_name("features.denseblock%d.denselayer%d", block, layer);
            convoy_tensor y = add_normed_conv(model, name, "1", x, 4 * net->growth, 1);
            y = add_normed_conv(model, name, "2", y, net->growth, 3);
            x = convoy_model_concat(model, (convoy_tensor[]){x, y}, 2);
        }
        if (block == 4)
            break;
        x = add_normed_conv(model, cvy_name("features.transition%d", block), "", x,
                            convoy_model_channels(model, x) / 2, 1);
        x = convoy_model_avg_pool(model, x, (convoy_window){2, 2, 2});
    }
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "features.norm5", x));
    return convoy_model_linear(model, "classifier", convoy_model_global_avg_pool(model, x), classes);
}

const ZooEntry cvy_zoo_densenet[] = {{"densenet121", 224, build, &(const DenseNet){32, {6, 12, 24, 16}}},
                                     {"densenet161", 224, build, &(const DenseNet){48, {6, 12, 36, 24}}},
                                     {"densenet169", 224, build, &(const DenseNet){32, {6, 12, 32, 32}}},
                                     {"densenet201", 224, build, &(const DenseNet){32, {6, 12, 48, 32}}},
                                     {NULL}};
