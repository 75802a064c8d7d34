/* AlexNet and VGG: a chain of convolutions and pools, and three linear layers on the flattened map. */
#include "models/zoo/blocks.h"

typedef struct {
    int channels, repeats; /* a pool follows the repeats, unless it is `unpooled` */
    int kernel, stride, pad;
    bool unpooled;
} ChainRun;

typedef struct {
    ChainRun runs[5];
    bool is_alexnet, has_norms;
} Chain;

static convoy_tensor add_features(convoy_model *model, const Chain *net) {
    convoy_tensor x = convoy_model_input(model);
    int index = 0, pool = net->is_alexnet ? 3 : 2;
    for (const ChainRun *run = net->runs; run < net->runs + 5 && run->repeats; run++) {
        convoy_window window = {run->kernel, run->kernel, run->stride, run->pad,
                                run->pad,    run->pad,    run->pad};
        for (int i = 0; i < run->repeats; i++, index++) {
            x = convoy_model_conv_with(model, cvy_name("features.%d", index++).text, x, run->channels, window,
                                       (convoy_conv_options){.has_bias = true});
            if (net->has_norms)
                x = convoy_model_batch_norm(model, cvy_name("features.%d", index++).text, x);
            x = convoy_model_relu(model, x);
        }
        if (!run->unpooled)
            x = convoy_model_max_pool(model, x, (convoy_window){pool, pool, 2}), index++;
    }
    return x;
}

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    const Chain *net = design;
    model->spreads = net->is_alexnet ? (InitialSpreads){.conv = {SPREAD_UNIFORM_FAN_IN}}
                                     : (InitialSpreads){{0}, ZERO_SPREAD, {SPREAD_NORMAL, 0.01}, ZERO_SPREAD};
    int side = net->is_alexnet ? 6 : 7;
    convoy_tensor x = convoy_model_adaptive_avg_pool(model, add_features(model, net), side, side);
    x = convoy_model_flatten(model, x);
    for (int i = 0; i < 2; i++) {
        x = net->is_alexnet ? convoy_model_dropout(model, x, 0.5) : x;
        x = convoy_model_linear(model, cvy_name("classifier.%d", 3 * i + net->is_alexnet).text, x, 4096);
        x = convoy_model_relu(model, x);
        x = net->is_alexnet ? x : convoy_model_dropout(model, x, 0.5);
    }
    return convoy_model_linear(model, "classifier.6", x, classes);
}

/* clang-format off */
#define VGG(name, early, late, has_norms) \
    {name, 224, build, &(const Chain){{{64, early, 3, 1, 1}, {128, early, 3, 1, 1}, {256, late, 3, 1, 1}, \
                                       {512, late, 3, 1, 1}, {512, late, 3, 1, 1}}, false, has_norms}}
#define ALEXNET(name, size, pad, wide, narrow) \
    {name, size, build, &(const Chain){{{64, 1, 11, 4, pad}, {192, 1, 5, 1, 2}, {384, wide, 3, 1, 1, true}, \
                                        {256, narrow, 3, 1, 1}}, true}}

const ZooEntry cvy_zoo_vgg[] = {
    ALEXNET("alexnet", 224, 2, 1, 2),
    VGG("vgg11", 1, 2, false), VGG("vgg11_bn", 1, 2, true),
    VGG("vgg13", 2, 2, false), VGG("vgg13_bn", 2, 2, true),
    VGG("vgg16", 2, 3, false), VGG("vgg16_bn", 2, 3, true),
    VGG("vgg19", 2, 4, false), VGG("vgg19_bn", 2, 4, true),
    ALEXNET("tf-alexnet", 227, 0, 2, 1),
    VGG("tf-vgg16", 2, 3, false),
    {NULL}};
/* clang-format on */
