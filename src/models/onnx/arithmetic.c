/* Element-wise ops: on constants, on one feature map (an activation), and between maps or with a parameter.
 */
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

enum { OPERANDS = 3 };

#define SCALAR(name, formula)                                                                                \
    static double name(const double *x) {                                                                    \
        return formula;                                                                                      \
    }

SCALAR(add, x[0] + x[1])
SCALAR(subtract, x[0] - x[1])
SCALAR(multiply, x[1] * x[0])
SCALAR(divide, x[0] / x[1])
SCALAR(modulo, x[2] != 0 ? fmod(x[0], x[1]) : x[0] - floor(x[0] / x[1]) * x[1])
SCALAR(power, pow(x[0], x[1]))
SCALAR(negate, -x[0])
SCALAR(root, sqrt(x[0]))
SCALAR(round_up, ceil(x[0]))
SCALAR(round_down, floor(x[0]))
SCALAR(largest, fmax(fmax(x[0], x[1]), x[2]))
SCALAR(smallest, fmin(fmin(x[0], x[1]), x[2]))
SCALAR(clip, fmin(fmax(x[0], x[1]), x[2]))
SCALAR(equal, x[0] == x[1])
SCALAR(choose, x[0] != 0 ? x[1] : x[2])
SCALAR(error_function, erf(x[0]))
SCALAR(sigmoid, 1 / (1 + exp(-x[0])))
SCALAR(hard_sigmoid, fmin(fmax(x[0] * x[1] + x[2], 0), 1))
SCALAR(hard_swish, fmin(fmax(x[0] / 6 + 0.5, 0), 1) * x[0])
SCALAR(swish, x[0] / (1 + exp(-x[1] * x[0])))
SCALAR(gelu, (1 + erf(x[0] * M_SQRT1_2)) * x[0] / 2)

typedef struct {
    const char *op;
    double (*apply)(const double *operands);
    size_t least_inputs;
    bool is_nonlinear; /* may begin an activation of its own */
    double defaults[OPERANDS];
    const char *attributes[OPERANDS]; /* that stand for the operands; the first stands for none */
} ScalarOp;

static const ScalarOp ops[] = {
    {"Add", add, 2},
    {"Sub", subtract, 2},
    {"Mul", multiply, 2},
    {"Div", divide, 2},
    {"Mod", modulo, 2, .attributes = {[2] = "fmod"}},
    {"Pow", power, 2},
    {"Neg", negate, 1},
    {"Sqrt", root, 1},
    {"Ceil", round_up, 1},
    {"Floor", round_down, 1},
    {"Equal", equal, 2},
    {"Where", choose, 3},
    {"Erf", error_function, 1},
    {"Max", largest, 1, true, {0, -INFINITY, -INFINITY}},
    {"Min", smallest, 1, true, {0, INFINITY, INFINITY}},
    {"Clip", clip, 1, true, {0, -INFINITY, INFINITY}, {NULL, "min", "max"}},
    {"Relu", clip, 1, true, {0, 0, INFINITY}},
    {"Sigmoid", sigmoid, 1, true},
    {"HardSigmoid", hard_sigmoid, 1, true, {0, 0.2, 0.5}, {NULL, "alpha", "beta"}},
    {"HardSwish", hard_swish, 1, true},
    {"Swish", swish, 1, true, {0, 1}, {NULL, "alpha"}},
    {"Gelu", gelu, 1, true, .attributes = {"approximate"}},
};

static const ScalarOp *find_op(const char *name) {
    for (int i = 0; i < CVY_COUNT_OF(ops); i++)
        if (strcmp(ops[i].op, name) == 0)
            return &ops[i];
    return NULL;
}

bool cvy_onnx_arithmetic_row(const char *name, OpRow *row) {
    const ScalarOp *op = find_op(name);
    if (op)
        *row = (OpRow){name,
                       cvy_onnx_arithmetic,
                       op->least_inputs,
                       OPERANDS,
                       {op->attributes[0], op->attributes[1], op->attributes[2]}};
    return op != NULL;
}

static convoy_status fold(Importer *importer, const ScalarOp *op, Value *const *inputs, double *operands,
                          Value *out) {
    StoredTensor views[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        if (inputs[i])
            CVY_TRY(cvy_onnx_widen(importer, &out->tensor, inputs[i]->tensor.shape, inputs[i]->tensor.rank));
    double *elements;
    CVY_TRY(cvy_onnx_compute(importer, out, &elements));
    for (int i = 0; i < OPERANDS; i++)
        if (inputs[i])
            views[i] = cvy_onnx_repeated(&inputs[i]->tensor, &out->tensor);
    out->is_integer = op->apply == equal || inputs[op->apply == choose]->is_integer;
    for (int64_t index = 0; index < out->tensor.count; index++) {
        for (int i = 0; i < OPERANDS; i++)
            if (inputs[i])
                operands[i] = cvy_stored_element(&views[i], index);
        double result = op->apply(operands);
        /* Sizes are rounded up or down from quotients, so these must round as the exporter's did. */
        elements[index] = out->is_integer ? trunc(result) : (float)result;
    }
    return CONVOY_OK;
}

static bool is_elementwise(const Value *value) {
    return value->kind == VALUE_MAP || value->kind == VALUE_FORMULA;
}

static bool have_same_shape(const Value *a, const Value *b) {
    return a->tensor.rank == b->tensor.rank &&
           memcmp(a->tensor.shape, b->tensor.shape, (size_t)a->tensor.rank * sizeof *a->tensor.shape) == 0;
}

/* Whether every input is a number, or a function of the same elements as x. */
static bool is_function_of(const Value *x, Value *const *inputs) {
    for (int i = 0; i < OPERANDS; i++) {
        const Value *input = inputs[i];
        if (input && !(input->kind == VALUE_CONSTANT
                           ? input->tensor.count == 1 && input->tensor.rank <= x->tensor.rank
                           : is_elementwise(input) && input->map == x->map && have_same_shape(input, x) &&
                                 cvy_onnx_same_order(&input->order, &x->order)))
            return false;
    }
    return true;
}

static void sample(const ScalarOp *op, const Value *x, Value *const *inputs, double *operands, Value *out) {
    *out = (Value){VALUE_FORMULA, x->tensor, .map = x->map, .order = x->order};
    for (int probe = 0; probe < PROBE_COUNT; probe++) {
        for (int i = 0; i < OPERANDS; i++)
            if (inputs[i])
                operands[i] = inputs[i]->kind == VALUE_CONSTANT ? cvy_stored_element(&inputs[i]->tensor, 0)
                                                                : cvy_onnx_samples(inputs[i])[probe];
        out->samples[probe] = op->apply(operands);
    }
}

static convoy_status apply_parameter(Importer *importer, bool adds, Value *x, const Value *constant, int axis,
                                     Value *out) {
    CVY_TRY(cvy_onnx_settle(importer, x, axis));
    if (adds)
        cvy_onnx_name_product(importer, x->map, constant);
    *out = cvy_onnx_like(importer, x, axis,
                         adds ? convoy_model_bias(importer->model, "bias", x->map)
                              : convoy_model_layer_scale(importer->model, "scale", x->map, 1));
    return cvy_onnx_adopt(importer, &(Parameter){constant, adds ? "bias" : NULL}, 1);
}

/* Whether `gate` has one value for each image and channel of x. */
static bool gates(const Importer *importer, const Value *gate, const Value *x, int axis) {
    return gate->tensor.rank == x->tensor.rank && gate->tensor.shape[axis] == x->tensor.shape[axis] &&
           gate->tensor.count == importer->batch * x->tensor.shape[axis] &&
           (axis == 0 || gate->tensor.shape[0] == importer->batch) &&
           (axis == 0 || x->tensor.shape[0] == importer->batch);
}

static convoy_status combine_maps(Importer *importer, bool adds, Value *a, Value *b, Value *out) {
    a = a->kind == VALUE_EXPANDED && !adds && have_same_shape(a, b) ? a->source : a;
    b = b->kind == VALUE_EXPANDED && !adds && have_same_shape(a, b) ? b->source : b;
    /* Where both are 1x1, the factor is the one that was computed from the other. */
    bool swaps =
        !adds && (a->tensor.count == b->tensor.count ? a->map > b->map : a->tensor.count < b->tensor.count);
    Value *x = swaps ? b : a, *other = swaps ? a : b;
    CVY_TRY(cvy_onnx_evaluate(importer, x));
    CVY_TRY(cvy_onnx_evaluate(importer, other));
    int axis = cvy_onnx_channel_axis(importer, x);
    if (axis >= 0 && !(adds ? have_same_shape(x, other) : gates(importer, other, x, axis)))
        return REFUSE(importer, "joins feature maps of %s and %s; convoy %s",
                      cvy_shape_text(a->tensor.shape, a->tensor.rank).text,
                      cvy_shape_text(b->tensor.shape, b->tensor.rank).text,
                      adds ? "adds only equal shapes"
                           : "multiplies only by one factor for each image and channel");
    CVY_TRY(cvy_onnx_settle(importer, x, axis));
    CVY_TRY(cvy_onnx_settle(importer, other, axis));
    *out = cvy_onnx_like(importer, x, axis,
                         adds ? convoy_model_add(importer->model, x->map, other->map)
                              : convoy_model_scale(importer->model, x->map, other->map));
    return CONVOY_OK;
}

static convoy_status build(Importer *importer, const ScalarOp *op, Value *x, Value *const *inputs,
                           double *operands, Value *out) {
    bool adds = op->apply == add, is_binary = (adds || op->apply == multiply) && !inputs[2];
    Value *other = inputs[inputs[0] == x];
    /* One activation may follow another. */
    if (op->is_nonlinear && x->kind == VALUE_FORMULA && cvy_onnx_activation(x))
        CVY_TRY(cvy_onnx_evaluate(importer, x));
    if (is_binary && other->kind == VALUE_CONSTANT && (other->tensor.count > 1 || other->origin)) {
        int axis = cvy_onnx_per_channel(importer, x, other);
        if (axis >= 0)
            return apply_parameter(importer, adds, x, other, axis, out);
    }
    if (is_binary && other->kind != VALUE_CONSTANT && (adds || !is_function_of(x, inputs)))
        return combine_maps(importer, adds, inputs[0], inputs[1], out);
    if (!is_elementwise(x))
        return cvy_onnx_evaluate(importer, x);
    if (!is_function_of(x, inputs))
        return REFUSE(importer,
                      "is not one that convoy has for these shapes: it adds and multiplies feature maps, "
                      "and parameters of one value a channel. Leave the normalization of images to "
                      "`mean` and `std`");
    sample(op, x, inputs, operands, out);
    return CONVOY_OK;
}

convoy_status cvy_onnx_arithmetic(Importer *importer, Value *out) {
    const ScalarOp *op = find_op(importer->node->op_type);
    if (strcmp(cvy_onnx_text(importer, "approximate", "none"), "none") != 0)
        return REFUSE(importer,
                      "has the attribute approximate, and convoy has only the exact GELU; use nn.GELU()");
    Value *inputs[OPERANDS], *x = NULL;
    double operands[OPERANDS];
    for (int i = OPERANDS - 1; i >= 0; i--) {
        const OnnxAttribute *given = cvy_onnx_attribute(importer, op->attributes[i]);
        operands[i] = !given ? op->defaults[i] : given->has_i ? (double)given->i : given->f;
        inputs[i] = cvy_onnx_input(importer, (size_t)i);
        x = inputs[i] && inputs[i]->kind != VALUE_CONSTANT ? inputs[i] : x;
    }
    if (!x)
        return fold(importer, op, inputs, operands, out);
    convoy_status status = CONVOY_OK;
    return cvy_onnx_continue_norm(importer, out, &status) ? status
                                                          : build(importer, op, x, inputs, operands, out);
}
