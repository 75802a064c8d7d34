/* Times each convolution of a model in all three directions: ours and oneDNN's in turns, beside the measured
 * peak. Winograd is credited with the direct algorithm's operations, so it can pass 100%. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/backend.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/sizes.h"

typedef struct {
    int count, side, inputs, outputs, height, width, stride, groups; /* 0 groups for a dense layer */
} Layer;

static const Layer resnet50[] = {
    {1, 224, 3, 64, 7, 7, 2},    {1, 56, 64, 64, 1, 1, 1},     {3, 56, 64, 64, 3, 3, 1},
    {4, 56, 64, 256, 1, 1, 1},   {2, 56, 256, 64, 1, 1, 1},    {1, 56, 256, 128, 1, 1, 1},
    {1, 56, 128, 128, 3, 3, 2},  {1, 56, 256, 512, 1, 1, 2},   {4, 28, 128, 512, 1, 1, 1},
    {3, 28, 512, 128, 1, 1, 1},  {3, 28, 128, 128, 3, 3, 1},   {1, 28, 512, 256, 1, 1, 1},
    {1, 28, 256, 256, 3, 3, 2},  {1, 28, 512, 1024, 1, 1, 2},  {6, 14, 256, 1024, 1, 1, 1},
    {5, 14, 1024, 256, 1, 1, 1}, {5, 14, 256, 256, 3, 3, 1},   {1, 14, 1024, 512, 1, 1, 1},
    {1, 14, 512, 512, 3, 3, 2},  {1, 14, 1024, 2048, 1, 1, 2}, {3, 7, 512, 2048, 1, 1, 1},
    {2, 7, 2048, 512, 1, 1, 1},  {2, 7, 512, 512, 3, 3, 1},    {0}};
static const Layer resnet20[] = {{1, 32, 3, 16, 3, 3, 1},
                                 {6, 32, 16, 16, 3, 3, 1},
                                 {1, 32, 16, 32, 3, 3, 2},
                                 {5, 16, 32, 32, 3, 3, 1},
                                 {1, 16, 32, 64, 3, 3, 2},
                                 {5, 8, 64, 64, 3, 3, 1},
                                 {0}};
/* A sample of AmoebaNet-D (18, 544). */
static const Layer amoebanet[] = {{1, 28, 2176, 544, 1, 1, 1}, {1, 28, 136, 136, 1, 7, 1},
                                  {1, 28, 136, 136, 7, 1, 1},  {1, 14, 1088, 272, 1, 1, 1},
                                  {1, 7, 544, 544, 1, 7, 1},   {1, 7, 2176, 2176, 1, 1, 1},
                                  {1, 7, 8704, 2176, 1, 1, 1}, {0}};

/* A sample of EfficientNet-B0, ConvNeXt-T, ResNeXt-50 and RegNetY-800MF. */
static const Layer grouped[] = {{1, 112, 32, 32, 3, 3, 1, 32},   {1, 112, 96, 96, 3, 3, 2, 96},
                                {1, 56, 144, 144, 3, 3, 1, 144}, {1, 28, 240, 240, 5, 5, 1, 240},
                                {1, 14, 672, 672, 5, 5, 1, 672}, {1, 7, 1152, 1152, 5, 5, 1, 1152},
                                {1, 56, 96, 96, 7, 7, 1, 96},    {1, 14, 384, 384, 7, 7, 1, 384},
                                {1, 56, 128, 128, 3, 3, 1, 32},  {1, 28, 256, 256, 3, 3, 1, 32},
                                {1, 14, 512, 512, 3, 3, 1, 32},  {1, 7, 1024, 1024, 3, 3, 1, 32},
                                {1, 56, 144, 144, 3, 3, 2, 9},   {0}};

typedef struct {
    const Layer *layers;
    int batch, repeats, only_side, only_height;
    bool fused, alone;
    BackendConfig config;
} Settings;

static void require(convoy_status status, const convoy_error *err) {
    if (status != CONVOY_OK) {
        fprintf(stderr, "conv_layers: %s\n", err->message);
        exit(1);
    }
}

static TensorSpec dense(DType dtype, int64_t n, int64_t h, int64_t w, int64_t c) {
    return (TensorSpec){dtype, 64, n, h, w, c, c};
}

/* The stages that a layer of a bottleneck carries in training. */
static void add_stages(NodeSpec *spec, const Layer *layer) {
    TensorSpec *operands = spec->operands, table = dense(DTYPE_F32, 1, 1, 2, layer->inputs);
    bool reads_block_input =
        layer->height * layer->width == 1 && (layer->inputs > layer->outputs || layer->stride > 1);
    if (spec->op == OP_CONV_DATA_GRAD) {
        spec->stages.gate = ACTIVATION_RELU;
        operands[ROLE_GATE] = operands[ROLE_BN_INPUT] = operands[ROLE_RESULT];
        operands[ROLE_BN_MOMENTS] = operands[ROLE_GRAD_SUMS] = table;
        operands[reads_block_input ? ROLE_ADDEND : ROLE_GATE_COEF] =
            reads_block_input ? operands[ROLE_RESULT] : table;
        return;
    }
    if (!reads_block_input && layer->inputs > 3) {
        operands[ROLE_X_COEF] = table;
        spec->stages.x_activation = ACTIVATION_RELU;
    }
    if (spec->op == OP_CONV)
        operands[ROLE_MOMENTS] = dense(DTYPE_F32, 1, 1, 2, layer->outputs);
}

static NodeSpec make_node(const Settings *settings, const Backend *backend, const Layer *layer, OpId op) {
    int side = (layer->side - 1) / layer->stride + 1;
    TensorSpec input =
        dense(settings->config.dtype, settings->batch, layer->side, layer->side, layer->inputs);
    TensorSpec output = dense(settings->config.dtype, settings->batch, side, side, layer->outputs);
    TensorSpec filter = dense(DTYPE_F32, layer->outputs, layer->height, layer->width,
                              layer->inputs / cvy_max(layer->groups, 1));
    NodeSpec spec = {.op = op};
    spec.attributes.window =
        cvy_window(layer->height, layer->width, layer->stride, layer->height / 2, layer->width / 2);
    spec.attributes.window.filter_block = backend->ops->filter_block(&filter);
    spec.attributes.window.groups = (int)cvy_max(layer->groups, 1);
    spec.operands[ROLE_X] = op == OP_CONV_DATA_GRAD ? output : input;
    spec.operands[op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT] =
        op == OP_CONV_DATA_GRAD ? input : output;
    spec.operands[op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_WEIGHT] = filter;
    return spec;
}

static int64_t tensor_bytes(const TensorSpec *tensor) {
    return cvy_spec_pixels(tensor) * tensor->c * cvy_dtype_bytes(tensor->dtype);
}

static void fill(const TensorSpec *tensor, char *data) {
    Random random = {1};
    int64_t count = cvy_min(cvy_spec_pixels(tensor) * tensor->c, 4099),
            bytes = count * cvy_dtype_bytes(tensor->dtype);
    for (int64_t i = 0; i < count; i++)
        cvy_element_store(tensor->dtype, data, i, (float)cvy_random_uniform(&random) - 0.5f);
    for (int64_t at = bytes; at < tensor_bytes(tensor); at += bytes)
        memcpy(data + at, data, (size_t)cvy_min(bytes, tensor_bytes(tensor) - at));
}

typedef struct {
    char *data;
    int64_t size_bytes;
} Arena;

static void reserve(Arena *arena, int64_t size_bytes) {
    Device host = cvy_host_device();
    convoy_error err;
    if (size_bytes <= arena->size_bytes)
        return;
    if (arena->data)
        host.release(&host, MEMORY_DEVICE, arena->data, arena->size_bytes);
    require(host.allocate(&host, MEMORY_DEVICE, size_bytes, (void **)&arena->data, &err), &err);
    arena->size_bytes = size_bytes;
}

/* The shortest of the repeats, in seconds. */
static double time_node(Backend *backend, const NodeSpec *spec, int repeats, Arena *arena) {
    convoy_error err;
    int64_t offsets[ROLE_COUNT], end = cvy_round_up(backend->ops->query(backend, spec).scratch_bytes, 256);
    for (int role = 0; role < ROLE_COUNT; role++) {
        offsets[role] = end;
        end += cvy_round_up(tensor_bytes(&spec->operands[role]), 256);
    }
    reserve(arena, end);
    void *kernel, *operands[ROLE_COUNT] = {0};
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (cvy_spec_has(spec, role)) {
            operands[role] = arena->data + offsets[role];
            fill(&spec->operands[role], operands[role]);
        }
    }
    if (cvy_spec_has(spec, ROLE_ADDEND))
        operands[ROLE_ADDEND] = operands[ROLE_RESULT];
    if (cvy_spec_has(spec, ROLE_GATE_COEF))
        operands[ROLE_GATE] = operands[ROLE_BN_INPUT];
    require(backend->ops->prepare(backend, spec, &kernel, &err), &err);
    double best = 0;
    for (int i = 0; i < repeats; i++) {
        int64_t start = cvy_now_ns();
        require(backend->ops->run(backend, kernel, operands, arena->data, &err), &err);
        double seconds = cvy_seconds_since(start);
        best = i == 0 || seconds < best ? seconds : best;
    }
    backend->ops->release(backend, kernel);
    return best;
}

typedef struct {
    double seconds[3], flops, peak;
    bool is_winograd;
    char device[sizeof((Backend){0}).description];
} Timing;

/* A back end is open only while it is timed, so that its threads do not disturb the other's. */
static Timing time_layer(const Settings *settings, ConvolutionChoice choice, const Layer *layer,
                         Arena *arena) {
    const BackendOps *ops;
    Backend *backend;
    convoy_error err;
    BackendConfig config = settings->config;
    config.convolutions = choice;
    require(cvy_backend_find("cpu", &ops, &err), &err);
    require(ops->open(&config, &backend, &err), &err);
    Timing timing = {.peak = choice == CONVOLUTIONS_OWN ? ops->measure_peak_flops(backend) : 0};
    snprintf(timing.device, sizeof timing.device, "%s", backend->description);
    for (int direction = 0; direction < 3; direction++) {
        NodeSpec spec = make_node(settings, backend, layer, OP_CONV + direction);
        if (spec.op == OP_CONV_DATA_GRAD && layer->inputs == 3)
            continue;
        if (settings->fused && choice == CONVOLUTIONS_OWN)
            add_stages(&spec, layer);
        timing.seconds[direction] = time_node(backend, &spec, settings->repeats, arena);
        timing.flops = (double)cvy_spec_flops(&spec);
        timing.is_winograd |= strstr(ops->query(backend, &spec).kernel, "winograd") != NULL;
    }
    ops->close(backend);
    return timing;
}

static void print_time(double seconds, double flops, double peak) {
    if (seconds > 0)
        printf(" %.1f (%.0f%%) |", seconds * 1e3, 100 * flops / seconds / peak);
    else
        printf(" - |");
}

typedef struct {
    const Layer *layer;
    Timing timings[2];
} Row;

static int time_rows(const Settings *settings, int sides, Row *rows) {
    Arena arena = {0};
    int count = 0;
    for (const Layer *layer = settings->layers; layer->count; layer++) {
        if ((settings->only_side && layer->side != settings->only_side) ||
            (settings->only_height && layer->height != settings->only_height))
            continue;
        rows[count].layer = layer;
        for (int side = 0; side < sides; side++)
            rows[count].timings[side] =
                time_layer(settings, side ? CONVOLUTIONS_ONEDNN : CONVOLUTIONS_OWN, layer, &arena);
        count++;
    }
    return count;
}

/* The peak is the highest that was seen beside any layer: a disturbed moment would flatter them all. */
static void print_table(const Settings *settings) {
    Row rows[CVY_COUNT_OF(resnet50)] = {{0}};
    int sides = settings->alone ? 1 : 2, count = time_rows(settings, sides, rows);
    double peak = 0, seconds[3][2] = {{0}}, flops[3] = {0};
    for (int i = 0; i < count; i++)
        peak = fmax(peak, rows[i].timings[0].peak);
    printf("%s, %s, batch %d, measured peak %.0f GFLOP/s. Milliseconds (share of peak); ours %s.\n\n",
           rows[0].timings[0].device, cvy_dtype_name(settings->config.dtype), settings->batch, peak * 1e-9,
           settings->fused ? "with batch norm, ReLU and joins fused" : "bare");
    const char *peer = settings->alone ? "" : " oneDNN |";
    printf("| Layer | Count | Forward |%s Data gradient |%s Weight gradient |%s\n|---|---|---|---|---|%s\n",
           peer, peer, peer, settings->alone ? "" : "---|---|---|");
    for (const Row *row = rows; row < rows + count; row++) {
        const Layer *layer = row->layer;
        const Timing *timings = row->timings;
        char groups[32] = "";
        if (layer->groups)
            snprintf(groups, sizeof groups, " in %d groups", layer->groups);
        printf("| %d px, %dx%d/%d, %d to %d%s | %d |", layer->side, layer->height, layer->width,
               layer->stride, layer->inputs, layer->outputs, timings[0].is_winograd ? ", Winograd" : groups,
               layer->count);
        for (int direction = 0; direction < 3; direction++) {
            flops[direction] += timings[0].seconds[direction] > 0 ? timings[0].flops * layer->count : 0;
            for (int side = 0; side < sides; side++) {
                print_time(timings[side].seconds[direction], timings[side].flops, peak);
                seconds[direction][side] += timings[side].seconds[direction] * layer->count;
            }
        }
        printf("\n");
    }
    printf("| All | |");
    for (int direction = 0; direction < 3; direction++)
        for (int side = 0; side < sides; side++)
            print_time(seconds[direction][side], flops[direction], peak);
    printf("\n");
}

static bool parse_count(const char *argument, const char *name, int *value) {
    if (strncmp(argument, name, strlen(name)) != 0)
        return false;
    char *end;
    long number = strtol(argument + strlen(name), &end, 10);
    *value = (int)number;
    return *end == 0 && number > 0 && number <= 1024;
}

static bool parse(const char *argument, Settings *settings) {
    if (strcmp(argument, "resnet50") == 0)
        settings->layers = resnet50;
    else if (strcmp(argument, "resnet20") == 0)
        settings->layers = resnet20;
    else if (strcmp(argument, "amoebanet") == 0)
        settings->layers = amoebanet;
    else if (strcmp(argument, "grouped") == 0)
        settings->layers = grouped;
    else if (strcmp(argument, "--bf16") == 0)
        settings->config.dtype = DTYPE_BF16;
    else if (strcmp(argument, "--fused") == 0)
        settings->fused = true;
    else if (strcmp(argument, "--no-onednn") == 0)
        settings->alone = true;
    else if (strcmp(argument, "--no-winograd") == 0)
        settings->config.no_winograd = true;
    else if (strncmp(argument, "--isa=", 6) == 0)
        settings->config.isa = argument + 6;
    else
        return parse_count(argument, "--batch=", &settings->batch) ||
               parse_count(argument, "--threads=", &settings->config.threads) ||
               parse_count(argument, "--repeats=", &settings->repeats) ||
               parse_count(argument, "--side=", &settings->only_side) ||
               parse_count(argument, "--height=", &settings->only_height);
    return true;
}

int main(int count, char **arguments) {
    Settings settings = {
        .layers = resnet50, .batch = 32, .repeats = 3, .config = {.dtype = DTYPE_F32, .threads = 2}};
    for (int i = 1; i < count; i++) {
        if (!parse(arguments[i], &settings)) {
            fprintf(
                stderr,
                "conv_layers: cannot use '%s'\nusage: conv_layers [resnet50|resnet20|amoebanet|grouped] "
                "[--bf16] "
                "[--fused] [--no-onednn] [--no-winograd]\n"
                "  [--isa=NAME] [--batch=N] [--threads=N] [--repeats=N] [--side=PIXELS] [--height=TAPS]\n",
                arguments[i]);
            return 2;
        }
    }
    print_table(&settings);
    return 0;
}
