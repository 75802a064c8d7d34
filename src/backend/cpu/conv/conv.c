/* Chooses an algorithm for each node, by its shape alone. */
#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/winograd_tiles.h"

static bool accepts(const NodeSpec *spec) {
    bool is_weight_grad = spec->op == OP_CONV_WEIGHT_GRAD;
    if (spec->op != OP_CONV && spec->op != OP_CONV_DATA_GRAD && !is_weight_grad)
        return false;
    int64_t block = spec->attributes.window.filter_block;
    int64_t filters = spec->operands[is_weight_grad ? ROLE_TARGET : ROLE_WEIGHT].n;
    return cvy_min(block, filters) == cvy_min(BLOCK, filters) &&
           spec->operands[ROLE_X].dtype == spec->operands[is_weight_grad ? ROLE_DY : ROLE_RESULT].dtype;
}

/* Compares multiply-adds for one pair of channels. Transforming a filter costs about as much as FILTER_TILES
 * tiles, and a tile's two transforms as much as TRANSFORM_CHANNELS more channels on each side. */
static bool winograd_pays(const NodeSpec *spec) {
    enum { FILTER_TILES = 12, TRANSFORM_CHANNELS = 8 };
    const Window *window = &spec->attributes.window;
    if (window->height != 3 || window->width != 3 || window->stride != 1)
        return false;
    Patches patches = cvy_conv_patches(spec, NULL, 0, false);
    double inputs = (double)patches.tap_depth;
    double outputs = (double)spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT].c;
    double per_tile = 1 + TRANSFORM_CHANNELS / inputs + TRANSFORM_CHANNELS / outputs;
    double direct = 9 * (double)patches.rows / (multiplies_pairs(patches.tensor->dtype) ? 18 / 10.0 : 1);
    return WINOGRAD_POINTS * ((double)winograd_tile_count(&patches) * per_tile + FILTER_TILES) < direct;
}

static const ConvAlgorithm *choose(const NodeSpec *spec, ConvSettings settings) {
    bool winograd = !settings.no_winograd && winograd_pays(spec);
    if (spec->op == OP_CONV_WEIGHT_GRAD)
        return winograd ? &cvy_conv_winograd_weight_grad : &cvy_conv_direct_weight_grad;
    return winograd ? &cvy_conv_winograd : &cvy_conv_direct;
}

static KernelInfo query(const NodeSpec *spec, ConvSettings settings) {
    if (!accepts(spec))
        return (KernelInfo){.supported = false};
    const ConvAlgorithm *algorithm = choose(spec, settings);
    return (KernelInfo){true, algorithm->scratch_words(spec, settings.threads) * 4, algorithm->name};
}

static void run(const NodeSpec *spec, ConvSettings settings, Team *team, void *const operands[ROLE_COUNT],
                void *scratch) {
    choose(spec, settings)->run((ConvCall){spec, operands, scratch}, team, settings.threads);
}

const ConvKernels CVY_ISA_SYMBOL(cvy_conv_kernels) = {query, run};
