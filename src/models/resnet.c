/* Residual networks, with torchvision's tensor names. A layer is the stem, a block or the head. */
#include "models/models.h"

typedef struct {
    convoy_model *model;
    const ResNetShape *shape;
    convoy_tensor x;
} ResNet;

/* TensorFlow's SAME, which puts the odd row and column of padding last. Updates `size` to the output's. */
static convoy_window same_window(int kernel, int stride, int *size) {
    int output = (*size + stride - 1) / stride, total = (output - 1) * stride + kernel - *size;
    *size = output;
    return (convoy_window){kernel,           kernel, stride, total / 2, total / 2, total - total / 2,
                           total - total / 2};
}

static void add_stem(ResNet *net) {
    convoy_model *model = net->model;
    bool small = net->shape->small_images;
    convoy_window conv = small ? convoy_window_centered(3, 3, 1) : convoy_window_centered(7, 7, 2);
    convoy_window pool = convoy_window_centered(3, 3, 2);
    if (net->shape->version1) {
        int size = convoy_model_image_size(model);
        conv = same_window(7, 2, &size);
        pool = same_window(3, 2, &size);
    }
    convoy_model_begin_layer(model, "stem");
    convoy_tensor x = convoy_model_conv(model, "conv1", convoy_model_input(model), small ? 16 : 64, conv);
    x = convoy_model_relu(model, convoy_model_batch_norm(model, "bn1", x));
    net->x = small ? x : convoy_model_max_pool(model, x, pool);
}

static void add_block(ResNet *net, const char *name, int width, int stride) {
    convoy_model *model = net->model;
    bool bottleneck = net->shape->bottleneck;
    int count = bottleneck ? 3 : 2, strided = bottleneck && !net->shape->version1 ? 2 : 1;
    int channels = bottleneck ? 4 * width : width;
    convoy_model_begin_layer(model, name);
    convoy_tensor x = net->x, shortcut = net->x;
    for (int i = 1; i <= count; i++) {
        int kernel = bottleneck && i != 2 ? 1 : 3;
        x = convoy_model_conv(model, cvy_name("%s.conv%d", name, i).text, x, i == count ? channels : width,
                              convoy_window_centered(kernel, kernel, i == strided ? stride : 1));
        x = convoy_model_batch_norm(model, cvy_name("%s.bn%d", name, i).text, x);
        if (i < count)
            x = convoy_model_relu(model, x);
    }
    if (stride != 1 || convoy_model_channels(model, shortcut) != channels) {
        shortcut = convoy_model_conv(model, cvy_name("%s.downsample.0", name).text, shortcut, channels,
                                     convoy_window_centered(1, 1, stride));
        shortcut = convoy_model_batch_norm(model, cvy_name("%s.downsample.1", name).text, shortcut);
    }
    net->x = convoy_model_relu(model, convoy_model_residual(model, x, shortcut));
}

convoy_tensor cvy_build_resnet(convoy_model *model, const ResNetShape *shape, int classes) {
    ResNet net = {model, shape};
    add_stem(&net);
    for (int group = 0; group < 4; group++)
        for (int block = 0; block < shape->blocks[group]; block++)
            add_block(&net, cvy_name("layer%d.%d", group + 1, block).text,
                      (shape->small_images ? 16 : 64) << group, group > 0 && block == 0 ? 2 : 1);
    convoy_model_begin_layer(model, "fc");
    return convoy_model_linear(model, "fc", convoy_model_global_avg_pool(model, net.x), classes);
}
