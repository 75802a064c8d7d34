/* RegNetX, and RegNetY, which adds squeeze-and-excitation. */
#include "base/sizes.h"
#include "models/zoo/blocks.h"

typedef struct {
    int blocks[4], widths[4], group_width;
    bool excites;
} RegNet;

static convoy_tensor add_block(convoy_model *model, const RegNet *net, Name name, convoy_tensor x, int width,
                               int stride) {
    convoy_tensor y =
        cvy_zoo_unit(model, cvy_name("%s.f.a", name.text), x, (ConvUnit){width, .activation = "relu"});
    y = cvy_zoo_unit(model, cvy_name("%s.f.b", name.text), y,
                     (ConvUnit){width, 3, stride, (int)cvy_max(width / net->group_width, 1), "relu"});
    if (net->excites)
        y = cvy_zoo_excite(model, cvy_name("%s.f.se", name.text), y, convoy_model_channels(model, x) / 4,
                           "relu", "sigmoid");
    y = cvy_zoo_unit(model, cvy_name("%s.f.c", name.text), y, (ConvUnit){width});
    if (stride > 1)
        x = cvy_zoo_unit(model, cvy_name("%s.proj", name.text), x, (ConvUnit){width, 1, stride});
    return convoy_model_relu(model, convoy_model_residual(model, y, x));
}

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    const RegNet *net = design;
    model->spreads = (InitialSpreads){.linear = {SPREAD_NORMAL, 0.01}, ZERO_SPREAD};
    convoy_tensor x =
        cvy_zoo_unit(model, cvy_name("stem"), convoy_model_input(model), (ConvUnit){32, 3, 2, 1, "relu"});
    for (int stage = 1; stage <= 4; stage++)
        for (int block = 0; block < net->blocks[stage - 1]; block++)
            x = add_block(model, net, cvy_name("trunk_output.block%d.block%d-%d", stage, stage, block), x,
                          net->widths[stage - 1], block ? 1 : 2);
    return convoy_model_linear(model, "fc", convoy_model_global_avg_pool(model, x), classes);
}

const ZooEntry cvy_zoo_regnet[] = {
    {"regnet_x_400mf", 224, build, &(const RegNet){{1, 2, 7, 12}, {32, 64, 160, 400}, 16}},
    {"regnet_x_800mf", 224, build, &(const RegNet){{1, 3, 7, 5}, {64, 128, 288, 672}, 16}},
    {"regnet_x_1_6gf", 224, build, &(const RegNet){{2, 4, 10, 2}, {72, 168, 408, 912}, 24}},
    {"regnet_x_3_2gf", 224, build, &(const RegNet){{2, 6, 15, 2}, {96, 192, 432, 1008}, 48}},
    {"regnet_x_8gf", 224, build, &(const RegNet){{2, 5, 15, 1}, {80, 240, 720, 1920}, 120}},
    {"regnet_x_16gf", 224, build, &(const RegNet){{2, 6, 13, 1}, {256, 512, 896, 2048}, 128}},
    {"regnet_x_32gf", 224, build, &(const RegNet){{2, 7, 13, 1}, {336, 672, 1344, 2520}, 168}},
    {"regnet_y_400mf", 224, build, &(const RegNet){{1, 3, 6, 6}, {48, 104, 208, 440}, 8, true}},
    {"regnet_y_800mf", 224, build, &(const RegNet){{1, 3, 8, 2}, {64, 144, 320, 784}, 16, true}},
    {"regnet_y_1_6gf", 224, build, &(const RegNet){{2, 6, 17, 2}, {48, 120, 336, 888}, 24, true}},
    {"regnet_y_3_2gf", 224, build, &(const RegNet){{2, 5, 13, 1}, {72, 216, 576, 1512}, 24, true}},
    {"regnet_y_8gf", 224, build, &(const RegNet){{2, 4, 10, 1}, {224, 448, 896, 2016}, 56, true}},
    {"regnet_y_16gf", 224, build, &(const RegNet){{2, 4, 11, 1}, {224, 448, 1232, 3024}, 112, true}},
    {"regnet_y_32gf", 224, build, &(const RegNet){{2, 5, 12, 1}, {232, 696, 1392, 3712}, 232, true}},
    {"regnet_y_128gf", 224, build, &(const RegNet){{2, 7, 17, 1}, {528, 1056, 2904, 7392}, 264, true}},
    {NULL}};
