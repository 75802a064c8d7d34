/* The networks of tf_cnn_benchmarks. Its ResNets pad the stem's pool as TensorFlow does, and their first
 * version strides in a block's first convolution. */
#include <string.h>

#include "base/sizes.h"
#include "compat/dialect.h"

typedef enum { TRIVIAL, VERSION_1, VERSION_1_5, VERSION_2 } Design;

typedef struct {
    const char *name;
    Design design;
    int batch, blocks[4];
} Network;

static const Network networks[] = {
    {"trivial", TRIVIAL, 32},
    {"resnet50", VERSION_1, 64, {3, 4, 6, 3}},
    {"resnet50_v1.5", VERSION_1_5, 64, {3, 4, 6, 3}},
    {"resnet50_v2", VERSION_2, 64, {3, 4, 6, 3}},
    {"resnet101", VERSION_1, 32, {3, 4, 23, 3}},
    {"resnet101_v2", VERSION_2, 32, {3, 4, 23, 3}},
    {"resnet152", VERSION_1, 32, {3, 8, 36, 3}},
    {"resnet152_v2", VERSION_2, 32, {3, 8, 36, 3}},
};

typedef struct {
    convoy_model *model;
    char prefix[32];
} Block;

static convoy_tensor convolve(const Block *block, const char *part, convoy_tensor x, int channels, int kernel,
                              int stride) {
    char name[64];
    snprintf(name, sizeof name, "%s%s", block->prefix, part);
    return convoy_model_conv(block->model, name, x, channels, convoy_window_centered(kernel, kernel, stride));
}

static convoy_tensor normalize(const Block *block, const char *part, convoy_tensor x) {
    char name[64];
    snprintf(name, sizeof name, "%s%s", block->prefix, part);
    return convoy_model_batch_norm(block->model, name, x);
}

static convoy_tensor activate(const Block *block, const char *part, convoy_tensor x) {
    return convoy_model_relu(block->model, normalize(block, part, x));
}

static convoy_tensor add_bottleneck(const Block *block, Design design, convoy_tensor input, int width,
                                    int stride) {
    bool projects = convoy_model_channels(block->model, input) != 4 * width;
    convoy_tensor start = design == VERSION_2 ? activate(block, "bn0", input) : input;
    convoy_tensor x = convolve(block, "conv1", start, width, 1, design == VERSION_1_5 ? 1 : stride);
    x = convolve(block, "conv2", activate(block, "bn1", x), width, 3, design == VERSION_1_5 ? stride : 1);
    x = convolve(block, "conv3", activate(block, "bn2", x), 4 * width, 1, 1);
    if (design != VERSION_2)
        x = normalize(block, "bn3", x);
    convoy_tensor shortcut = projects ? convolve(block, "downsample.0", start, 4 * width, 1, stride) : input;
    if (design == VERSION_2)
        return convoy_model_add(block->model, x, shortcut);
    if (projects)
        shortcut = normalize(block, "downsample.1", shortcut);
    return convoy_model_relu(block->model, convoy_model_residual(block->model, x, shortcut));
}

static convoy_tensor add_resnet(convoy_model *model, const Network *network) {
    const Block top = {model};
    int pool_input = (convoy_model_image_size(model) + 1) / 2, lead = pool_input % 2;
    convoy_model_begin_layer(model, "stem");
    convoy_tensor x = activate(&top, "bn1", convolve(&top, "conv1", convoy_model_input(model), 64, 7, 2));
    x = convoy_model_max_pool(model, x, (convoy_window){3, 3, 2, lead, lead, 1, 1});
    for (int group = 0; group < 4; group++)
        for (int index = 0; index < network->blocks[group]; index++) {
            Block block = {model};
            int length = snprintf(block.prefix, sizeof block.prefix, "layer%d.%d", group + 1, index);
            convoy_model_begin_layer(model, block.prefix);
            block.prefix[length] = '.';
            x = add_bottleneck(&block, network->design, x, 64 << group, group > 0 && index == 0 ? 2 : 1);
        }
    convoy_model_begin_layer(model, "fc");
    return convoy_model_global_avg_pool(model, network->design == VERSION_2 ? activate(&top, "bn2", x) : x);
}

/* The picture goes to one unit, and that to 4096. The tool gives each pixel a weight of its own; here patches
 * share theirs, at the same cost, since no window spans a whole picture. */
static convoy_tensor add_trivial(convoy_model *model) {
    int side = (int)cvy_min(convoy_model_image_size(model), 15);
    convoy_model_begin_layer(model, "hidden");
    convoy_tensor x =
        convoy_model_global_avg_pool(model, convoy_model_conv(model, "affine0", convoy_model_input(model), 1,
                                                              (convoy_window){side, side, side}));
    x = convoy_model_relu(model, convoy_model_linear(model, "affine1", convoy_model_relu(model, x), 4096));
    convoy_model_begin_layer(model, "fc");
    return x;
}

static const Network *find_network(const char *name) {
    for (int i = 0; i < CVY_COUNT_OF(networks); i++)
        if (strcmp(name, networks[i].name) == 0)
            return &networks[i];
    return NULL;
}

int cvy_dialect_network_batch(const char *name) {
    const Network *network = find_network(name);
    return network ? network->batch : 0;
}

convoy_status cvy_dialect_build_network(const char *name, int image_size, int classes, convoy_model **out,
                                        convoy_error *err) {
    const Network *network = find_network(name);
    char title[64];
    *out = NULL;
    if (!network)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--model=%s is not supported; use trivial, resnet50_v1.5, or resnet50, 101 or 152 "
                        "with or without _v2; or see `convoy bench --help`",
                        name);
    snprintf(title, sizeof title, "tf-%s", name);
    CVY_TRY(convoy_model_create(title,
                                image_size                   ? image_size
                                : network->design == TRIVIAL ? 227
                                                             : 224,
                                out, err));
    convoy_tensor features = network->design == TRIVIAL ? add_trivial(*out) : add_resnet(*out, network);
    convoy_status status = convoy_model_finish(*out, convoy_model_linear(*out, "fc", features, classes), err);
    if (status != CONVOY_OK) {
        convoy_model_destroy(*out);
        *out = NULL;
    }
    return status;
}
