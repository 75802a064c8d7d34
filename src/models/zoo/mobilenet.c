/* MobileNetV2 and V3: blocks that widen, filter each channel alone, and narrow again. */
#include "base/sizes.h"
#include "models/zoo/blocks.h"

static const InitialSpreads spreads = {{0}, ZERO_SPREAD, {SPREAD_NORMAL, 0.01}, ZERO_SPREAD};

static convoy_tensor add_shortcut(convoy_model *model, convoy_tensor branch, convoy_tensor x, int stride) {
    bool fits = stride == 1 && convoy_model_channels(model, x) == convoy_model_channels(model, branch);
    return fits ? convoy_model_residual(model, branch, x) : branch;
}

static convoy_tensor add_v2_block(convoy_model *model, int index, convoy_tensor x, int expansion,
                                  int channels, int stride) {
    int wide = expansion * (int)convoy_model_channels(model, x), part = 0;
    convoy_tensor y = x;
    if (expansion > 1)
        y = cvy_zoo_unit(model, cvy_name("features.%d.conv.%d", index, part++), y,
                         (ConvUnit){wide, .activation = "relu6"});
    y = cvy_zoo_unit(model, cvy_name("features.%d.conv.%d", index, part), y,
                     (ConvUnit){wide, 3, stride, wide, "relu6"});
    y = convoy_model_conv(model, cvy_name("features.%d.conv.%d", index, part + 1).text, y, channels,
                          convoy_window_centered(1, 1, 1));
    y = convoy_model_batch_norm(model, cvy_name("features.%d.conv.%d", index, part + 2).text, y);
    return add_shortcut(model, y, x, stride);
}

static convoy_tensor build_v2(convoy_model *model, const void *design, int classes) {
    (void)design;
    static const struct {
        int expansion, channels, blocks, stride;
    } runs[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
    model->spreads = spreads;
    convoy_tensor x = cvy_zoo_unit(model, cvy_name("features.0"), convoy_model_input(model),
                                   (ConvUnit){32, 3, 2, 1, "relu6"});
    int index = 1;
    for (int run = 0; run < CVY_COUNT_OF(runs); run++)
        for (int block = 0; block < runs[run].blocks; block++)
            x = add_v2_block(model, index++, x, runs[run].expansion, runs[run].channels,
                             block ? 1 : runs[run].stride);
    x = cvy_zoo_unit(model, cvy_name("features.%d", index), x, (ConvUnit){1280, .activation = "relu6"});
    x = convoy_model_dropout(model, convoy_model_global_avg_pool(model, x), 0.2);
    return convoy_model_linear(model, "classifier.1", x, classes);
}

#define V3_EPSILON 1e-3
enum { EXCITES = 1, SWISHES = 2, BOTH = EXCITES | SWISHES };

typedef struct {
    int kernel, wide, channels, stride; /* a kernel of 0 ends the list */
    unsigned traits;
} MobileBlock;

typedef struct {
    int hidden;
    MobileBlock blocks[16];
} MobileNetV3;

static convoy_tensor add_v3_block(convoy_model *model, int index, convoy_tensor x, const MobileBlock *block) {
    const char *activation = block->traits & SWISHES ? "hard_swish" : "relu";
    int wide = block->wide, part = 0;
    convoy_tensor y = x;
    if (wide != convoy_model_channels(model, x))
        y = cvy_zoo_unit(model, cvy_name("features.%d.block.%d", index, part++), y,
                         (ConvUnit){wide, 1, 1, 1, activation, V3_EPSILON});
    y = cvy_zoo_unit(model, cvy_name("features.%d.block.%d", index, part++), y,
                     (ConvUnit){wide, block->kernel, block->stride, wide, activation, V3_EPSILON});
    if (block->traits & EXCITES)
        y = cvy_zoo_excite(model, cvy_name("features.%d.block.%d", index, part++), y,
                           cvy_zoo_round_channels(wide / 4.0), "relu", "hard_sigmoid");
    y = cvy_zoo_unit(model, cvy_name("features.%d.block.%d", index, part), y,
                     (ConvUnit){block->channels, .epsilon = V3_EPSILON});
    return add_shortcut(model, y, x, block->stride);
}

static convoy_tensor build_v3(convoy_model *model, const void *design, int classes) {
    const MobileNetV3 *net = design;
    model->spreads = spreads;
    convoy_model_set_norm_momentum(model, 0.01);
    convoy_tensor x = cvy_zoo_unit(model, cvy_name("features.0"), convoy_model_input(model),
                                   (ConvUnit){16, 3, 2, 1, "hard_swish", V3_EPSILON});
    int index = 1;
    for (const MobileBlock *block = net->blocks; block->kernel; block++)
        x = add_v3_block(model, index++, x, block);
    x = cvy_zoo_unit(model, cvy_name("features.%d", index), x,
                     (ConvUnit){6 * convoy_model_channels(model, x), 1, 1, 1, "hard_swish", V3_EPSILON});
    x = convoy_model_linear(model, "classifier.0", convoy_model_global_avg_pool(model, x), net->hidden);
    x = convoy_model_dropout(model, convoy_model_activation(model, x, "hard_swish"), 0.2);
    return convoy_model_linear(model, "classifier.3", x, classes);
}

/* clang-format off */
static const MobileNetV3 large = {1280, {
    {3, 16, 16, 1}, {3, 64, 24, 2}, {3, 72, 24, 1},
    {5, 72, 40, 2, EXCITES}, {5, 120, 40, 1, EXCITES}, {5, 120, 40, 1, EXCITES},
    {3, 240, 80, 2, SWISHES}, {3, 200, 80, 1, SWISHES}, {3, 184, 80, 1, SWISHES}, {3, 184, 80, 1, SWISHES},
    {3, 480, 112, 1, BOTH}, {3, 672, 112, 1, BOTH},
    {5, 672, 160, 2, BOTH}, {5, 960, 160, 1, BOTH}, {5, 960, 160, 1, BOTH}}};
static const MobileNetV3 small = {1024, {
    {3, 16, 16, 2, EXCITES}, {3, 72, 24, 2}, {3, 88, 24, 1},
    {5, 96, 40, 2, BOTH}, {5, 240, 40, 1, BOTH}, {5, 240, 40, 1, BOTH}, {5, 120, 48, 1, BOTH}, {5, 144, 48, 1, BOTH},
    {5, 288, 96, 2, BOTH}, {5, 576, 96, 1, BOTH}, {5, 576, 96, 1, BOTH}}};
/* clang-format on */

const ZooEntry cvy_zoo_mobilenet[] = {{"mobilenet_v2", 224, build_v2},
                                      {"mobilenet_v3_small", 224, build_v3, &small},
                                      {"mobilenet_v3_large", 224, build_v3, &large},
                                      {NULL}};
