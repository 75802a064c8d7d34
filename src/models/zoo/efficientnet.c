/* EfficientNet and EfficientNetV2. */
#include <math.h>

#include "models/zoo/blocks.h"

typedef struct {
    int expansion, kernel, stride, channels, blocks; /* no blocks end the list */
    bool is_fused;                                   /* one dense convolution widens and filters */
} EfficientStage;

typedef struct {
    const EfficientStage *stages;
    int stem;
    double width, depth, dropout, epsilon, momentum;
} EfficientNet;

static convoy_tensor add_branch(convoy_model *model, const EfficientNet *net, Name name, convoy_tensor x,
                                EfficientStage stage) {
    int inputs = (int)convoy_model_channels(model, x), part = 0;
    int wide = cvy_zoo_round_channels(inputs * stage.expansion);
    ConvUnit filter = {wide, stage.kernel, stage.stride, stage.is_fused ? 1 : wide, "silu", net->epsilon};
    if (wide != inputs && !stage.is_fused)
        x = cvy_zoo_unit(model, cvy_name("%s.%d", name.text, part++), x,
                         (ConvUnit){wide, 1, 1, 1, "silu", net->epsilon});
    x = cvy_zoo_unit(model, cvy_name("%s.%d", name.text, part++), x, filter);
    if (stage.is_fused && wide == inputs)
        return x;
    if (!stage.is_fused)
        x = cvy_zoo_excite(model, cvy_name("%s.%d", name.text, part++), x, inputs / 4, "silu", "sigmoid");
    return cvy_zoo_unit(model, cvy_name("%s.%d", name.text, part), x,
                        (ConvUnit){stage.channels, .epsilon = net->epsilon});
}

static int blocks_of(const EfficientNet *net, const EfficientStage *stage) {
    return (int)ceil(stage->blocks * net->depth);
}

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    const EfficientNet *net = design;
    model->spreads = (InitialSpreads){{0}, ZERO_SPREAD, {SPREAD_UNIFORM_FAN_OUT}, ZERO_SPREAD};
    model->drop_path = 0.2;
    model->norm_momentum = net->momentum;
    convoy_tensor x = cvy_zoo_unit(
        model, cvy_name("features.0"), convoy_model_input(model),
        (ConvUnit){cvy_zoo_round_channels(net->stem * net->width), 3, 2, 1, "silu", net->epsilon});
    int total = 0, done = 0, index = 1;
    for (const EfficientStage *stage = net->stages; stage->blocks; stage++)
        total += blocks_of(net, stage);
    for (const EfficientStage *stage = net->stages; stage->blocks; stage++, index++) {
        EfficientStage scaled = *stage;
        scaled.channels = cvy_zoo_round_channels(stage->channels * net->width);
        for (int block = 0; block < blocks_of(net, stage); block++, done++, scaled.stride = 1) {
            convoy_tensor y =
                add_branch(model, net, cvy_name("features.%d.%d.block", index, block), x, scaled);
            if (scaled.stride == 1 && convoy_model_channels(model, x) == scaled.channels)
                y = convoy_model_add(model, convoy_model_drop_path(model, y, model->drop_path * done / total),
                                     x);
            x = y;
        }
    }
    int64_t last = net->stages->is_fused ? 1280 : 4 * convoy_model_channels(model, x);
    x = cvy_zoo_unit(model, cvy_name("features.%d", index), x,
                     (ConvUnit){last, 1, 1, 1, "silu", net->epsilon});
    x = convoy_model_dropout(model, convoy_model_global_avg_pool(model, x), net->dropout);
    return convoy_model_linear(model, "classifier.1", x, classes);
}

/* clang-format off */
static const EfficientStage
    first[] = {{1, 3, 1, 16, 1}, {6, 3, 2, 24, 2}, {6, 5, 2, 40, 2}, {6, 3, 2, 80, 3}, {6, 5, 1, 112, 3},
               {6, 5, 2, 192, 4}, {6, 3, 1, 320, 1}, {0}},
    v2_small[] = {{1, 3, 1, 24, 2, true}, {4, 3, 2, 48, 4, true}, {4, 3, 2, 64, 4, true}, {4, 3, 2, 128, 6},
                  {6, 3, 1, 160, 9}, {6, 3, 2, 256, 15}, {0}},
    v2_medium[] = {{1, 3, 1, 24, 3, true}, {4, 3, 2, 48, 5, true}, {4, 3, 2, 80, 5, true}, {4, 3, 2, 160, 7},
                   {6, 3, 1, 176, 14}, {6, 3, 2, 304, 18}, {6, 3, 1, 512, 5}, {0}},
    v2_large[] = {{1, 3, 1, 32, 4, true}, {4, 3, 2, 64, 7, true}, {4, 3, 2, 96, 7, true}, {4, 3, 2, 192, 10},
                  {6, 3, 1, 224, 19}, {6, 3, 2, 384, 25}, {6, 3, 1, 640, 7}, {0}};
/* clang-format on */

const ZooEntry cvy_zoo_efficientnet[] = {
    {"efficientnet_b0", 224, build, &(const EfficientNet){first, 32, 1, 1, 0.2}},
    {"efficientnet_b1", 240, build, &(const EfficientNet){first, 32, 1, 1.1, 0.2}},
    {"efficientnet_b2", 288, build, &(const EfficientNet){first, 32, 1.1, 1.2, 0.3}},
    {"efficientnet_b3", 300, build, &(const EfficientNet){first, 32, 1.2, 1.4, 0.3}},
    {"efficientnet_b4", 380, build, &(const EfficientNet){first, 32, 1.4, 1.8, 0.4}},
    {"efficientnet_b5", 456, build, &(const EfficientNet){first, 32, 1.6, 2.2, 0.4, 1e-3, 0.01}},
    {"efficientnet_b6", 528, build, &(const EfficientNet){first, 32, 1.8, 2.6, 0.5, 1e-3, 0.01}},
    {"efficientnet_b7", 600, build, &(const EfficientNet){first, 32, 2, 3.1, 0.5, 1e-3, 0.01}},
    {"efficientnet_v2_s", 384, build, &(const EfficientNet){v2_small, 24, 1, 1, 0.2, 1e-3}},
    {"efficientnet_v2_m", 480, build, &(const EfficientNet){v2_medium, 24, 1, 1, 0.3, 1e-3}},
    {"efficientnet_v2_l", 480, build, &(const EfficientNet){v2_large, 32, 1, 1, 0.4, 1e-3}},
    {NULL}};
