/* Residual networks, with torchvision's tensor names. A layer is the stem, a block or the head. */
#include "models/zoo/zoo.h"

enum {
    BOTTLENECK = 1,
    SMALL_IMAGES = 2,  /* a 3x3 stem of 16 channels, and no max pool */
    STRIDES_FIRST = 4, /* version 1: in a bottleneck's first convolution */
    SAME_STEM = 8,     /* these two are padded as TensorFlow does */
    SAME_POOL = 16,
    PREACTIVATES = 32, /* version 2 */
    TF_V1 = BOTTLENECK | STRIDES_FIRST | SAME_POOL,
};

typedef struct {
    int blocks[4]; /* in each group */
    unsigned traits;
    int groups, widening; /* of the bottlenecks' inner convolution; 0 for 1 */
} ResNet;

/* TensorFlow's SAME puts the odd row and column of padding last. */
static convoy_window halving_window(int kernel, int size, bool is_same) {
    convoy_window window = convoy_window_centered(kernel, kernel, 2);
    window.pad_top = window.pad_left -= is_same && size % 2 == 0;
    return window;
}

static convoy_tensor add_stem(convoy_model *model, unsigned traits) {
    bool small = traits & SMALL_IMAGES;
    int size = convoy_model_image_size(model);
    convoy_model_begin_layer(model, "stem");
    convoy_tensor x = convoy_model_conv(model, "conv1", convoy_model_input(model), small ? 16 : 64,
                                        small ? convoy_window_centered(3, 3, 1)
                                              : halving_window(7, size, traits & SAME_STEM));
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "bn1", x));
    return small ? x : convoy_model_max_pool(model, x, halving_window(3, (size + 1) / 2, traits & SAME_POOL));
}

static convoy_tensor add_block(convoy_model *model, const ResNet *net, const char *name, convoy_tensor input,
                               int width, int stride) {
    bool bottleneck = net->traits & BOTTLENECK, preactivates = net->traits & PREACTIVATES;
    int count = bottleneck ? 3 : 2, strided = bottleneck && !(net->traits & STRIDES_FIRST) ? 2 : 1;
    int channels = bottleneck ? 4 * width : width, inner = net->widening ? net->widening * width : width;
    convoy_model_begin_layer(model, name);
    convoy_tensor start = input;
    if (preactivates)
        start =
            convoy_model_relu(model, convoy_model_batch_norm(model, cvy_name("%s.bn0", name).text, input));
    convoy_tensor x = start, shortcut = input;
    for (int i = 1; i <= count; i++) {
        int kernel = bottleneck && i != 2 ? 1 : 3;
        x = convoy_model_conv_with(model, cvy_name("%s.conv%d", name, i).text, x,
                                   i == count ? channels : inner,
                                   convoy_window_centered(kernel, kernel, i == strided ? stride : 1),
                                   (convoy_conv_options){.groups = i == 2 ? net->groups : 1});
        if (i < count || !preactivates)
            x = convoy_model_batch_norm(model, cvy_name("%s.bn%d", name, i).text, x);
        if (i < count)
            x = convoy_model_relu(model, x);
    }
    if (stride != 1 || convoy_model_channels(model, input) != channels) {
        shortcut = convoy_model_conv(model, cvy_name("%s.downsample.0", name).text, start, channels,
                                     convoy_window_centered(1, 1, stride));
        if (!preactivates)
            shortcut = convoy_model_batch_norm(model, cvy_name("%s.downsample.1", name).text, shortcut);
    }
    x = convoy_model_residual(model, x, shortcut);
    return preactivates ? x : convoy_model_relu(model, x);
}

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    const ResNet *net = design;
    convoy_tensor x = add_stem(model, net->traits);
    for (int group = 0; group < 4; group++)
        for (int block = 0; block < net->blocks[group]; block++)
            x = add_block(model, net, cvy_name("layer%d.%d", group + 1, block).text, x,
                          (net->traits & SMALL_IMAGES ? 16 : 64) << group, group > 0 && block == 0 ? 2 : 1);
    convoy_model_begin_layer(model, "fc");
    if (net->traits & PREACTIVATES)
        x = convoy_model_relu(model, convoy_model_batch_norm(model, "bn2", x));
    return convoy_model_linear(model, "fc", convoy_model_global_avg_pool(model, x), classes);
}

const ZooEntry cvy_zoo_resnet[] = {
    {"resnet18", 224, build, &(const ResNet){{2, 2, 2, 2}}},
    {"resnet34", 224, build, &(const ResNet){{3, 4, 6, 3}}},
    {"resnet50", 224, build, &(const ResNet){{3, 4, 6, 3}, BOTTLENECK}},
    {"resnet101", 224, build, &(const ResNet){{3, 4, 23, 3}, BOTTLENECK}},
    {"resnet152", 224, build, &(const ResNet){{3, 8, 36, 3}, BOTTLENECK}},
    {"resnext50_32x4d", 224, build, &(const ResNet){{3, 4, 6, 3}, BOTTLENECK, 32, 2}},
    {"resnext101_32x8d", 224, build, &(const ResNet){{3, 4, 23, 3}, BOTTLENECK, 32, 4}},
    {"resnext101_64x4d", 224, build, &(const ResNet){{3, 4, 23, 3}, BOTTLENECK, 64, 4}},
    {"wide_resnet50_2", 224, build, &(const ResNet){{3, 4, 6, 3}, BOTTLENECK, 1, 2}},
    {"wide_resnet101_2", 224, build, &(const ResNet){{3, 4, 23, 3}, BOTTLENECK, 1, 2}},
    {"resnet50-v1", 224, build, &(const ResNet){{3, 4, 6, 3}, TF_V1 | SAME_STEM}},
    {"resnet20", 32, build, &(const ResNet){{3, 3, 3}, SMALL_IMAGES}},
    {"tf-resnet50", 224, build, &(const ResNet){{3, 4, 6, 3}, TF_V1}},
    {"tf-resnet50_v1.5", 224, build, &(const ResNet){{3, 4, 6, 3}, BOTTLENECK | SAME_POOL}},
    {"tf-resnet50_v2", 224, build, &(const ResNet){{3, 4, 6, 3}, TF_V1 | PREACTIVATES}},
    {"tf-resnet101", 224, build, &(const ResNet){{3, 4, 23, 3}, TF_V1}},
    {"tf-resnet101_v2", 224, build, &(const ResNet){{3, 4, 23, 3}, TF_V1 | PREACTIVATES}},
    {"tf-resnet152", 224, build, &(const ResNet){{3, 8, 36, 3}, TF_V1}},
    {"tf-resnet152_v2", 224, build, &(const ResNet){{3, 8, 36, 3}, TF_V1 | PREACTIVATES}},
    {NULL}};
