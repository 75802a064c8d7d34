/* Chooses an algorithm for each node, by its shape alone. */
#include <math.h>

#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/winograd_tiles.h"

static bool accepts(const NodeSpec *spec) {
    if (!cvy_spec_fits(spec, HAS(X) | HAS(DY) | HAS(WEIGHT) | HAS(RESULT) | HAS(TARGET) | CPU_PROLOGUE |
                                 KEPT_PROLOGUE | CPU_EPILOGUE | FEATURE_GROUPS | FEATURE_DILATION |
                                 FEATURE_TWO_STRIDES))
        return false;
    /* A larger dense window would evaluate the prologue again for each tap. */
    const Window *window = &spec->attributes.window;
    if (window->groups == 1 && window->height * window->width > 1 &&
        prologue_of(spec, NULL).features & ~PLAIN_PROLOGUE)
        return false;
    bool is_weight_grad = spec->op == OP_CONV_WEIGHT_GRAD;
    int64_t block = spec->attributes.window.filter_block;
    int64_t filters = spec->operands[is_weight_grad ? ROLE_TARGET : ROLE_WEIGHT].n;
    return cvy_min(block, filters) == cvy_min(BLOCK, filters) &&
           spec->operands[ROLE_X].dtype == spec->operands[is_weight_grad ? ROLE_DY : ROLE_RESULT].dtype;
}

/* Costs are in fp32 multiply-adds for one pair of input and output channels, and were fitted on a Zen 4. */
enum {
    GATHER_COST = 4, /* of bringing one value into a product, or out of it */
    TRANSFORM_COST = 7,
    PAIRED_TRANSFORM_COST = 5,
    FILTER_COST = 12 /* of transforming one point of a filter */
};

static double output_channels(const NodeSpec *spec) {
    return (double)spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT].c;
}

static double direct_cost(const NodeSpec *spec, const Patches *patches, bool paired) {
    return 9 * (double)patches->rows * ((paired ? 0.5 : 1) + GATHER_COST / output_channels(spec));
}

static double winograd_cost(const NodeSpec *spec, const Patches *patches, bool paired) {
    double transforms = (paired ? PAIRED_TRANSFORM_COST : TRANSFORM_COST) *
                        (1 / (double)patches->tap_depth + 1 / output_channels(spec));
    double tiles = (double)winograd_tile_count(patches, paired);
    return tile_points(paired) * (tiles * ((paired ? 0.5 : 1) + transforms) + FILTER_COST);
}

typedef struct {
    const char *name;
    const ConvAlgorithm *algorithm;
    bool paired;
} Choice;

static Choice choose(const NodeSpec *spec, KernelSettings settings) {
    const bool is_weight_grad = spec->op == OP_CONV_WEIGHT_GRAD,
               paired = multiplies_pairs(spec->operands[ROLE_X].dtype);
    const Window *window = &spec->attributes.window;
    const Choice direct = {"direct", is_weight_grad ? &cvy_conv_direct_weight_grad : &cvy_conv_direct,
                           paired};
    if (window->groups > 1)
        return (Choice){"grouped", is_weight_grad ? &cvy_conv_grouped_weight_grad : &cvy_conv_grouped, false};
    if (cvy_spec_features(spec) & (FEATURE_DILATION | FEATURE_TWO_STRIDES) || settings.no_winograd ||
        window->height != 3 || window->width != 3 || window->stride_y != 1)
        return direct;
    const ConvAlgorithm *winograd = is_weight_grad ? &cvy_conv_winograd_weight_grad : &cvy_conv_winograd;
    const Patches patches = cvy_conv_patches(spec, NULL, 0, false);
    double plain = direct_cost(spec, &patches, paired), large = winograd_cost(spec, &patches, false);
    if (paired && winograd_cost(spec, &patches, true) < fmin(plain, large))
        return (Choice){"winograd-bf16", winograd, true};
    return large < plain ? (Choice){"winograd", winograd, false} : direct;
}

static KernelInfo query(const NodeSpec *spec, KernelSettings settings) {
    if (!accepts(spec))
        return (KernelInfo){.supported = false};
    Choice choice = choose(spec, settings);
    const ConvAlgorithm *algorithm = choice.algorithm;
    const ConvCall call = {spec, settings, choice.paired};
    if (cvy_spec_features(spec) & KEPT_PROLOGUE && !(algorithm->keeps_input && algorithm->keeps_input(call)))
        return (KernelInfo){.supported = false};
    return (KernelInfo){true, algorithm->scratch_words(call) * 4, choice.name};
}

static void run(const NodeSpec *spec, KernelSettings settings, Team *team, void *const operands[ROLE_COUNT],
                void *scratch) {
    Choice choice = choose(spec, settings);
    choice.algorithm->run((ConvCall){spec, settings, choice.paired, operands, scratch}, team);
}

const KernelSet CVY_ISA_SYMBOL(cvy_conv_kernels) = {query, run};
