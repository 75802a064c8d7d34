/* An activation may arrive as one node or as several, in many spellings. Arithmetic on one feature map is
 * therefore carried out on a set of probes, and the function is recognized by its values there. */
#include <math.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

/* On both sides of every kink, and far enough out to meet any bound. */
static const double probes[PROBE_COUNT] = {-1e12, -1e3, -20,   -7,  -4,   -3.1, -2.9, -2,  -1,
                                           -0.5,  -0.1, -1e-3, 0,   1e-3, 0.1,  0.5,  1,   2,
                                           2.9,   3.1,  5.9,   6.1, 7,    20,   1e3,  1e12};
/* The constants in a file are fp32. GELU's tanh form is 40 times further off. */
#define TOLERANCE 2e-6

static double unchanged(double x) {
    return x;
}

static double relu(double x) {
    return fmax(x, 0);
}

static double relu6(double x) {
    return fmin(relu(x), 6);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double silu(double x) {
    return x * sigmoid(x);
}

static double gelu(double x) {
    return x * (1 + erf(x * M_SQRT1_2)) / 2;
}

static double hard_sigmoid(double x) {
    return relu6(x + 3) / 6;
}

static double hard_swish(double x) {
    return x * hard_sigmoid(x);
}

static const struct {
    const char *name;
    double (*apply)(double x);
} activations[] = {
    {"", unchanged},
    {"relu", relu},
    {"relu6", relu6},
    {"sigmoid", sigmoid},
    {"silu", silu},
    {"gelu", gelu},
    {"hard_sigmoid", hard_sigmoid},
    {"hard_swish", hard_swish},
};

const double *cvy_onnx_samples(const Value *value) {
    return value->kind == VALUE_FORMULA ? value->samples : probes;
}

const char *cvy_onnx_activation(const Value *value) {
    const double *samples = cvy_onnx_samples(value);
    for (int row = 0; row < CVY_COUNT_OF(activations); row++) {
        bool agrees = true;
        for (int i = 0; agrees && i < PROBE_COUNT; i++) {
            double expected = activations[row].apply(probes[i]);
            agrees = fabs(samples[i] - expected) <= TOLERANCE * fmax(1, fabs(expected));
        }
        if (agrees)
            return activations[row].name;
    }
    return NULL;
}

static convoy_status refuse_formula(Importer *importer, const Value *value) {
    importer->node = value->maker;
    return REFUSE(
        importer,
        "ends a function of each value that convoy lacks; it has ReLU, ReLU6, SiLU, exact GELU, sigmoid, "
        "hard-sigmoid and hard-swish. Use one of those, and leave the scaling of images to `mean` and `std`");
}

convoy_status cvy_onnx_evaluate(Importer *importer, Value *value) {
    switch (value->kind) {
    case VALUE_MAP:
        return CONVOY_OK;
    case VALUE_FORMULA: {
        const char *name = cvy_onnx_activation(value);
        if (!name)
            return refuse_formula(importer, value);
        value->kind = VALUE_MAP;
        value->map = name[0] ? convoy_model_activation(importer->model, value->map, name) : value->map;
        return cvy_onnx_adopt(importer, NULL, 0);
    }
    case VALUE_CONSTANT:
        return REFUSE(importer, "is given a constant, where convoy takes only a feature map");
    default:
        return REFUSE(
            importer, "reads the result of %.40s node '%.150s', which convoy takes only %s",
            value->maker->op_type, value->maker->name[0] ? value->maker->name : value->maker->output[0],
            value->kind == VALUE_PADDED          ? "before a convolution or pool"
            : value->kind == VALUE_EXPANDED      ? "as the factor of a product"
            : value->kind == VALUE_SEQUENCE      ? "before SequenceAt"
            : value->kind == VALUE_PROBABILITIES ? "as the network's output"
                                                 : "within a layer norm that has a scale and a shift");
    }
}
