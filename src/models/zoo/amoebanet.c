/* AmoebaNet-D (L, D) as torchgpipe benchmarks it, with its tensor names. Its "3x3 max pool" is an average. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "models/zoo/zoo.h"

enum { MAX_DEPTH = 600, MAX_WIDTH = 8192, REDUCTIONS = 4 };

typedef enum { IDENTITY, AVERAGE, MAXIMUM, CONV_1X1, CONV_3X3, CONV_1X7 } Operation;

/* States 2 to 6 are each the sum of two consecutive operations. */
typedef struct {
    struct {
        Operation operation;
        int state;
    } steps[10];
    int output_count, outputs[4];
    bool reduces;
} Genotype;

static const Genotype normal_cell = {{{CONV_1X1, 1},
                                      {AVERAGE, 1},
                                      {IDENTITY, 1},
                                      {CONV_1X7, 0},
                                      {CONV_1X1, 0},
                                      {CONV_1X7, 0},
                                      {AVERAGE, 2},
                                      {IDENTITY, 2},
                                      {AVERAGE, 1},
                                      {CONV_1X1, 5}},
                                     4,
                                     {0, 3, 4, 6},
                                     false};
static const Genotype reduction_cell = {{{MAXIMUM, 0},
                                         {AVERAGE, 0},
                                         {IDENTITY, 2},
                                         {CONV_3X3, 1},
                                         {CONV_1X7, 2},
                                         {AVERAGE, 2},
                                         {IDENTITY, 3},
                                         {MAXIMUM, 1},
                                         {AVERAGE, 2},
                                         {CONV_1X1, 3}},
                                        3,
                                        {4, 5, 6},
                                        true};

typedef struct {
    convoy_model *model;
    convoy_tensor newer, older;
    int width;
    bool after_reduction;
} AmoebaNet;

/* Unit `index` of a chain: ReLU, convolution, batch norm. */
static convoy_tensor unit(convoy_model *model, const char *chain, int index, convoy_tensor x, int channels,
                          convoy_window window) {
    x = convoy_model_conv(model, cvy_name("%s.%d", chain, 3 * index + 1).text, convoy_model_relu(model, x),
                          channels, window);
    return convoy_model_batch_norm(model, cvy_name("%s.%d", chain, 3 * index + 2).text, x);
}

static convoy_tensor apply(convoy_model *model, Operation operation, const char *chain, convoy_tensor x,
                           int width, int stride) {
    convoy_window point = convoy_window_centered(1, 1, 1);
    switch (operation) {
    case AVERAGE:
        return convoy_model_avg_pool(model, x, convoy_window_centered(3, 3, stride));
    case MAXIMUM:
        return convoy_model_max_pool(model, x, (convoy_window){2, 2, stride});
    case CONV_1X1:
        return unit(model, chain, 0, x, width, point);
    case CONV_3X3:
        x = unit(model, chain, 0, x, width / 4, point);
        x = unit(model, chain, 1, x, width / 4, convoy_window_centered(3, 3, stride));
        return unit(model, chain, 2, x, width, point);
    case CONV_1X7:
        x = unit(model, chain, 0, x, width / 4, point);
        x = unit(model, chain, 1, x, width / 4, convoy_window_centered(1, 7, 1));
        x = unit(model, chain, 2, x, width / 4, convoy_window_centered(7, 1, 1));
        return unit(model, chain, 3, x, width, point);
    default:
        return x;
    }
}

/* Halves the resolution with two convolutions, on the even and on the odd rows and columns. */
static convoy_tensor halve(convoy_model *model, const char *name, convoy_tensor x, int width) {
    convoy_tensor parts[2];
    x = convoy_model_relu(model, x);
    for (int odd = 0; odd < 2; odd++)
        parts[odd] = convoy_model_conv(model, cvy_name("%s.conv%d", name, odd + 1).text, x, width / 2,
                                       (convoy_window){1, 1, 2, -odd, -odd});
    return convoy_model_batch_norm(model, cvy_name("%s.bn", name).text, convoy_model_concat(model, parts, 2));
}

static void add_cell(AmoebaNet *net, const char *name, const Genotype *cell) {
    convoy_model *model = net->model;
    convoy_window point = convoy_window_centered(1, 1, 1);
    int width = net->width *= cell->reduces ? 2 : 1;
    convoy_model_begin_layer(model, name);

    convoy_tensor states[7] = {unit(model, cvy_name("%s.reduce1", name).text, 0, net->newer, width, point),
                               net->older};
    Name reduce2 = cvy_name("%s.reduce2", name);
    if (net->after_reduction)
        states[1] = halve(model, reduce2.text, net->older, width);
    else if (convoy_model_channels(model, net->older) != width)
        states[1] = unit(model, reduce2.text, 0, net->older, width, point);

    for (int step = 0; step < 10; step++) {
        int source = cell->steps[step].state;
        convoy_tensor term =
            apply(model, cell->steps[step].operation, cvy_name("%s.operations.%d.module", name, step).text,
                  states[source], width, cell->reduces && source < 2 ? 2 : 1);
        convoy_tensor *state = &states[2 + step / 2];
        *state = step % 2 == 0 ? term : convoy_model_add(model, *state, term);
    }
    convoy_tensor parts[4];
    for (int i = 0; i < cell->output_count; i++)
        parts[i] = states[cell->outputs[i]];
    net->older = net->newer;
    net->newer = convoy_model_concat(model, parts, cell->output_count);
    net->after_reduction = cell->reduces;
}

static convoy_status check_multiple(const char *what, long value, long multiple, long most,
                                    convoy_error *err) {
    if (value >= multiple && value <= most && value % multiple == 0)
        return CONVOY_OK;
    long below = value < multiple ? multiple : value >= most ? most - multiple : value - value % multiple;
    return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                    "AmoebaNet-D's %s must be a multiple of %ld up to %ld, not %ld; use %ld or %ld", what,
                    multiple, most, value, below, below + multiple);
}

static convoy_status parse(const char *text, int image_size, int *depth, int *width, convoy_error *err) {
    char *end;
    long layers = strtol(text, &end, 10), filters = -1;
    if (isdigit((unsigned char)*text) && *end == 'x' && isdigit((unsigned char)end[1]))
        filters = strtol(end + 1, &end, 10);
    if (filters < 0 || *end)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "'%s' is no AmoebaNet-D size; write L x D as in amoebanetd-18x208", text);
    CVY_TRY(check_multiple("L", layers, 3, MAX_DEPTH, err));
    CVY_TRY(check_multiple("D", filters, 8, MAX_WIDTH, err));
    /* A reduction cell adds a 2x2 pool to a 3x3 one, and their sizes agree only on an even input. The stem
     * rounds up, so one pixel less than a multiple also works. */
    if ((image_size / 2 + image_size % 2) % (1 << REDUCTIONS) != 0)
        CVY_TRY(check_multiple("`image-size`", image_size, 2 << REDUCTIONS, 16384, err));
    *depth = (int)layers;
    *width = (int)filters;
    return CONVOY_OK;
}

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    (void)design;
    int depth, width;
    if (parse(strchr(model->name, '-') + 1, model->image_size, &depth, &width, &model->mistake) != CONVOY_OK)
        return 0;
    convoy_model_begin_layer(model, "stem1");
    convoy_tensor x = convoy_model_relu(model, convoy_model_input(model));
    x = convoy_model_conv(model, "stem1.conv", x, width / 4, convoy_window_centered(3, 3, 2));
    x = convoy_model_batch_norm(model, "stem1.bn", x);

    AmoebaNet net = {model, x, x, width / 4};
    add_cell(&net, "stem2", &reduction_cell);
    add_cell(&net, "stem3", &reduction_cell);
    for (int group = 1; group <= 5; group += 2) {
        if (group > 1)
            add_cell(&net, cvy_name("cell%d_reduction", group - 1).text, &reduction_cell);
        for (int i = 1; i <= depth / 3; i++)
            add_cell(&net, cvy_name("cell%d_normal%d", group, i).text, &normal_cell);
    }
    convoy_model_begin_layer(model, "classify");
    return convoy_model_linear(model, "classify.fc", convoy_model_global_avg_pool(model, net.newer), classes);
}

const ZooEntry cvy_zoo_amoebanet[] = {{"amoebanetd-LxD", 224, build}, {NULL}};
