/* Layer norm over channels: one node since opset 17, and otherwise the nine of its formula. */
#include "base/sizes.h"
#include "models/onnx/importer.h"

static convoy_status add_norm(Importer *importer, const Value *x, int axis, double epsilon,
                              const Value *scale, const Value *shift, Value *out) {
    *out = cvy_onnx_like(importer, x, axis,
                         convoy_model_layer_norm(importer->model, "the layer norm", x->map, epsilon));
    return cvy_onnx_adopt(importer, (Parameter[]){{scale, "weight"}, {shift, "bias"}}, 2);
}

convoy_status cvy_onnx_layer_norm(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0), *scale, *shift;
    int first, axis = x->tensor.rank - 1;
    CVY_TRY(cvy_onnx_constant(importer, 1, &scale));
    CVY_TRY(cvy_onnx_constant(importer, 2, &shift));
    CVY_TRY(cvy_onnx_axis(importer, cvy_onnx_integer(importer, "axis", -1), x->tensor.rank, &first));
    while (axis > first && x->tensor.shape[axis] == 1)
        axis--;
    for (int i = first; i < axis; i++)
        if (x->tensor.shape[i] != 1)
            return REFUSE(importer, "has an axis that covers pixels; convoy normalizes only over channels");
    CVY_TRY(cvy_onnx_settle(importer, x, axis));
    static const float zero = 0;
    int64_t count = x->tensor.shape[axis];
    Value zeros = {VALUE_CONSTANT, {NULL, STORED_F32, 1, {count}, count, .data = (const char *)&zero}};
    return add_norm(importer, x, axis, cvy_onnx_number(importer, "epsilon", 1e-5), scale,
                    shift ? shift : &zeros, out);
}

typedef enum { WITH_NOTHING, WITH_STAGE, WITH_TWO, WITH_EPSILON, WITH_PARAMETER } Partner;

static const struct {
    const char *op;
    ValueKind from;
    Partner partner;
    ValueKind stage; /* of WITH_STAGE */
    ValueKind to;
} steps[] = {
    {"ReduceMean", VALUE_MAP, .to = VALUE_MEAN},
    {"Sub", VALUE_MAP, WITH_STAGE, VALUE_MEAN, VALUE_CENTERED},
    {"Pow", VALUE_CENTERED, WITH_TWO, .to = VALUE_SQUARED},
    {"Mul", VALUE_CENTERED, WITH_STAGE, VALUE_CENTERED, VALUE_SQUARED},
    {"ReduceMean", VALUE_SQUARED, .to = VALUE_VARIANCE},
    {"Add", VALUE_VARIANCE, WITH_EPSILON, .to = VALUE_VARIANCE},
    {"Sqrt", VALUE_VARIANCE, .to = VALUE_DEVIATION},
    {"Div", VALUE_CENTERED, WITH_STAGE, VALUE_DEVIATION, VALUE_NORMALIZED},
    {"Mul", VALUE_NORMALIZED, WITH_PARAMETER, .to = VALUE_SCALED},
    {"Add", VALUE_SCALED, WITH_PARAMETER, .to = VALUE_MAP},
};

static bool suits(const Importer *importer, int step, const Value *x, const Value *other) {
    bool is_constant = other && other->kind == VALUE_CONSTANT,
         is_number = is_constant && other->tensor.count == 1;
    switch (steps[step].partner) {
    case WITH_STAGE:
        return other && other->kind == steps[step].stage && other->map == x->map &&
               other->tensor.rank == x->tensor.rank && cvy_onnx_same_order(&other->order, &x->order);
    case WITH_TWO:
        return is_number && cvy_stored_element(&other->tensor, 0) == 2;
    case WITH_EPSILON:
        return is_number;
    case WITH_PARAMETER:
        return is_constant && cvy_onnx_per_channel(importer, x, other) == x->axis;
    default:
        return true;
    }
}

/* The one axis that a mean is over, if that holds the channels and is kept; else -1. */
static int averaged_axis(const Importer *importer, const Value *x) {
    unsigned axes;
    if (cvy_onnx_axes(importer, 1, x->tensor.rank, &axes) != CONVOY_OK || __builtin_popcount(axes) != 1 ||
        !cvy_onnx_integer(importer, "keepdims", 1))
        return -1;
    int axis = __builtin_ctz(axes);
    return x->tensor.shape[axis] > 1 && cvy_onnx_has_channels_at(importer, x, axis) ? axis : -1;
}

bool cvy_onnx_continue_norm(Importer *importer, Value *out, convoy_status *status) {
    bool commutes = cvy_onnx_is(importer, "Add") || cvy_onnx_is(importer, "Mul");
    bool swaps = commutes && cvy_onnx_input(importer, 0)->kind == VALUE_CONSTANT;
    Value *x = cvy_onnx_input(importer, swaps), *other = cvy_onnx_input(importer, !swaps);
    int axis = x->axis;
    if (cvy_onnx_is(importer, "ReduceMean")) {
        if ((axis = averaged_axis(importer, x)) < 0)
            return false;
        if (x->kind != VALUE_SQUARED && (*status = cvy_onnx_settle(importer, x, axis)) != CONVOY_OK)
            return true;
    }
    for (int step = 0; step < CVY_COUNT_OF(steps); step++) {
        if (!cvy_onnx_is(importer, steps[step].op) || x->kind != steps[step].from ||
            !suits(importer, step, x, other))
            continue;
        *out = *x;
        out->kind = steps[step].to;
        out->axis = steps[step].partner == WITH_STAGE ? other->axis : axis;
        out->number = steps[step].partner == WITH_STAGE ? other->number
                      : steps[step].partner == WITH_EPSILON
                          ? x->number + cvy_stored_element(&other->tensor, 0)
                      : out->kind == VALUE_MEAN ? 0
                                                : x->number;
        out->operand = other;
        if (out->kind == VALUE_MAP)
            *status = add_norm(importer, x, x->axis, x->number, x->operand, other, out);
        return true;
    }
    return false;
}
