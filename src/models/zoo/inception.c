/* GoogLeNet and Inception v3, without their auxiliary heads. A module is a list of steps, and concatenates
 * the results of some of them. */
#include "models/zoo/blocks.h"

enum {
    FIRST = 1,  /* reads the module's input, not the step before */
    BESIDE = 2, /* reads what the step before read */
    JOINS = 4,
    ALONE = FIRST | JOINS,
    HALVES = 8,
    UNPADDED = 16,
    REDUCES = HALVES | UNPADDED,
    MAXIMUM = 32,
    AVERAGE = 64,
    ROUNDS_UP = 128,
    MOST_JOINED = 6
};

typedef struct {
    const char *name; /* "" for a pool; NULL ends a module */
    int channels;     /* or, negated, the number of one of the module's widths */
    int height, width;
    unsigned traits;
} InceptionStep;

typedef struct {
    const char *prefix; /* NULL ends a network */
    const InceptionStep *steps;
    int widths[6];
} InceptionModule;

typedef struct {
    const InceptionModule *modules;
    double dropout, deviation;
} Inception;

static convoy_tensor add_step(convoy_model *model, const InceptionModule *module, const InceptionStep *step,
                              convoy_tensor x) {
    int stride = step->traits & HALVES ? 2 : 1;
    convoy_window window = step->traits & UNPADDED
                               ? (convoy_window){step->height, step->width, stride}
                               : convoy_window_centered(step->height, step->width, stride);
    bool is_average = step->traits & AVERAGE;
    if (step->traits & (MAXIMUM | AVERAGE))
        return convoy_model_pool(model, x, window,
                                 (convoy_pool_options){0, is_average, step->traits & ROUNDS_UP, is_average});
    x = convoy_model_conv(model, cvy_name("%s%s.conv", module->prefix, step->name).text, x,
                          step->channels < 0 ? module->widths[-step->channels - 1] : step->channels, window);
    return convoy_model_relu(
        model,
        convoy_model_batch_norm_with(model, cvy_name("%s%s.bn", module->prefix, step->name).text, x, 1e-3));
}

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    const Inception *net = design;
    model->spreads.conv = model->spreads.linear = (Spread){SPREAD_NORMAL, net->deviation};
    convoy_tensor input = convoy_model_input(model);
    for (const InceptionModule *module = net->modules; module->prefix; module++) {
        convoy_tensor joined[MOST_JOINED], read = input, x = input;
        int count = 0;
        for (const InceptionStep *step = module->steps; step->name; step++) {
            read = step->traits & FIRST ? input : step->traits & BESIDE ? read : x;
            x = add_step(model, module, step, read);
            if (step->traits & JOINS)
                joined[count++] = x;
        }
        input = count ? convoy_model_concat(model, joined, count) : x;
    }
    input = convoy_model_dropout(model, convoy_model_global_avg_pool(model, input), net->dropout);
    return convoy_model_linear(model, "fc", input, classes);
}

/* clang-format off */
#define CEILED_POOL(size) {"", 0, size, size, MAXIMUM | REDUCES | ROUNDS_UP}

static const InceptionStep
    first_stem[] = {{"conv1", 64, 7, 7, HALVES}, CEILED_POOL(3), {"conv2", 64, 1, 1}, {"conv3", 192, 3, 3},
                    CEILED_POOL(3), {NULL}},
    first_module[] = {{"branch1", -1, 1, 1, ALONE},
                      {"branch2.0", -2, 1, 1, FIRST}, {"branch2.1", -3, 3, 3, JOINS},
                      {"branch3.0", -4, 1, 1, FIRST}, {"branch3.1", -5, 3, 3, JOINS},
                      {"", 0, 3, 3, MAXIMUM | FIRST}, {"branch4.1", -6, 1, 1, JOINS}, {NULL}},
    wide_pool[] = {CEILED_POOL(3), {NULL}},
    narrow_pool[] = {CEILED_POOL(2), {NULL}};

static const Inception googlenet = {(const InceptionModule[]){
    {"", first_stem},
    {"inception3a.", first_module, {64, 96, 128, 16, 32, 32}},
    {"inception3b.", first_module, {128, 128, 192, 32, 96, 64}},
    {"", wide_pool},
    {"inception4a.", first_module, {192, 96, 208, 16, 48, 64}},
    {"inception4b.", first_module, {160, 112, 224, 24, 64, 64}},
    {"inception4c.", first_module, {128, 128, 256, 24, 64, 64}},
    {"inception4d.", first_module, {112, 144, 288, 32, 64, 64}},
    {"inception4e.", first_module, {256, 160, 320, 32, 128, 128}},
    {"", narrow_pool},
    {"inception5a.", first_module, {256, 160, 320, 32, 128, 128}},
    {"inception5b.", first_module, {384, 192, 384, 48, 128, 128}},
    {NULL}}, 0.2, 0.01};

#define POOLED(channels) {"", 0, 3, 3, AVERAGE | FIRST}, {"branch_pool", channels, 1, 1, JOINS}
#define REDUCING_POOL(traits) {"", 0, 3, 3, MAXIMUM | REDUCES | (traits)}

static const InceptionStep
    third_stem[] = {{"Conv2d_1a_3x3", 32, 3, 3, REDUCES}, {"Conv2d_2a_3x3", 32, 3, 3, UNPADDED},
                    {"Conv2d_2b_3x3", 64, 3, 3}, REDUCING_POOL(0), {"Conv2d_3b_1x1", 80, 1, 1},
                    {"Conv2d_4a_3x3", 192, 3, 3, UNPADDED}, REDUCING_POOL(0), {NULL}},
    module_a[] = {{"branch1x1", 64, 1, 1, ALONE},
                  {"branch5x5_1", 48, 1, 1, FIRST}, {"branch5x5_2", 64, 5, 5, JOINS},
                  {"branch3x3dbl_1", 64, 1, 1, FIRST}, {"branch3x3dbl_2", 96, 3, 3},
                  {"branch3x3dbl_3", 96, 3, 3, JOINS},
                  POOLED(-1), {NULL}},
    module_b[] = {{"branch3x3", 384, 3, 3, ALONE | REDUCES},
                  {"branch3x3dbl_1", 64, 1, 1, FIRST}, {"branch3x3dbl_2", 96, 3, 3},
                  {"branch3x3dbl_3", 96, 3, 3, JOINS | REDUCES},
                  REDUCING_POOL(ALONE), {NULL}},
    module_c[] = {{"branch1x1", 192, 1, 1, ALONE},
                  {"branch7x7_1", -1, 1, 1, FIRST}, {"branch7x7_2", -1, 1, 7}, {"branch7x7_3", 192, 7, 1, JOINS},
                  {"branch7x7dbl_1", -1, 1, 1, FIRST}, {"branch7x7dbl_2", -1, 7, 1}, {"branch7x7dbl_3", -1, 1, 7},
                  {"branch7x7dbl_4", -1, 7, 1}, {"branch7x7dbl_5", 192, 1, 7, JOINS},
                  POOLED(192), {NULL}},
    module_d[] = {{"branch3x3_1", 192, 1, 1, FIRST}, {"branch3x3_2", 320, 3, 3, JOINS | REDUCES},
                  {"branch7x7x3_1", 192, 1, 1, FIRST}, {"branch7x7x3_2", 192, 1, 7}, {"branch7x7x3_3", 192, 7, 1},
                  {"branch7x7x3_4", 192, 3, 3, JOINS | REDUCES},
                  REDUCING_POOL(ALONE), {NULL}},
    module_e[] = {{"branch1x1", 320, 1, 1, ALONE},
                  {"branch3x3_1", 384, 1, 1, FIRST}, {"branch3x3_2a", 384, 1, 3, JOINS},
                  {"branch3x3_2b", 384, 3, 1, BESIDE | JOINS},
                  {"branch3x3dbl_1", 448, 1, 1, FIRST}, {"branch3x3dbl_2", 384, 3, 3},
                  {"branch3x3dbl_3a", 384, 1, 3, JOINS}, {"branch3x3dbl_3b", 384, 3, 1, BESIDE | JOINS},
                  POOLED(192), {NULL}};

static const Inception inception_v3 = {(const InceptionModule[]){
    {"", third_stem},
    {"Mixed_5b.", module_a, {32}}, {"Mixed_5c.", module_a, {64}}, {"Mixed_5d.", module_a, {64}},
    {"Mixed_6a.", module_b},
    {"Mixed_6b.", module_c, {128}}, {"Mixed_6c.", module_c, {160}}, {"Mixed_6d.", module_c, {160}},
    {"Mixed_6e.", module_c, {192}},
    {"Mixed_7a.", module_d}, {"Mixed_7b.", module_e}, {"Mixed_7c.", module_e},
    {NULL}}, 0.5, 0.1};
/* clang-format on */

const ZooEntry cvy_zoo_inception[] = {{"googlenet", 224, build, &googlenet},
                                      {"inception_v3", 299, build, &inception_v3},
                                      {"tf-googlenet", 224, build, &googlenet},
                                      {"tf-inception3", 299, build, &inception_v3},
                                      {NULL}};
