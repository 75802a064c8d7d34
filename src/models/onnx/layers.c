/* Linear layers, batch norm, dropout and the softmax at the end. */
#include <math.h>

#include "models/onnx/importer.h"

convoy_status cvy_onnx_linear(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0), *given, *bias;
    CVY_TRY(cvy_onnx_constant(importer, 1, &given));
    if (cvy_onnx_integer(importer, "transA", 0) || cvy_onnx_number(importer, "alpha", 1) != 1 ||
        (cvy_onnx_number(importer, "beta", 1) != 1 && cvy_onnx_input(importer, 2)))
        return REFUSE(importer, "has a transA, alpha or beta that convoy lacks; use a plain linear layer");
    /* As PyTorch has it: [outputs, inputs]. */
    Value weight = *given;
    for (int axis = 0; axis < 2 && !cvy_onnx_integer(importer, "transB", 0); axis++) {
        weight.tensor.shape[axis] = given->tensor.shape[1 - axis];
        weight.tensor.strides[axis] = given->tensor.strides[1 - axis];
    }
    int axis = x->tensor.rank - 1;
    CVY_TRY(cvy_onnx_settle(importer, x, axis));
    if (weight.tensor.rank != 2 || weight.tensor.shape[1] != x->tensor.shape[axis])
        return REFUSE(
            importer, "has weights of %s for %lld inputs; give the `image-size` that it was exported with",
            cvy_shape_text(given->tensor.shape, given->tensor.rank).text, (long long)x->tensor.shape[axis]);
    CVY_TRY(cvy_onnx_bias(importer, 2, weight.tensor.shape[0], &bias));
    convoy_tensor product =
        convoy_model_dense(importer->model, "the linear layer", x->map, weight.tensor.shape[0]);
    CVY_TRY(cvy_onnx_adopt(importer, &(Parameter){&weight, "weight"}, 1));
    importer->last_product = product;
    if (bias)
        cvy_onnx_name_product(importer, product, bias);
    *out = cvy_onnx_like(importer, x, axis,
                         bias ? convoy_model_bias(importer->model, "bias", product) : product);
    return cvy_onnx_adopt(importer, &(Parameter){bias, "bias"}, bias ? 1 : 0);
}

convoy_status cvy_onnx_batch_norm(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    Parameter parameters[] = {
        {NULL, "weight"}, {NULL, "bias"}, {NULL, "running_mean"}, {NULL, "running_var"}};
    for (size_t i = 0; i < 4; i++) {
        Value *constant;
        CVY_TRY(cvy_onnx_constant(importer, i + 1, &constant));
        parameters[i].constant = constant;
    }
    CVY_TRY(cvy_onnx_settle(importer, x, 1));
    /* ONNX's momentum is the share that is kept. Rounding undoes fp32, so that 0.9 gives 0.1. */
    double momentum = round((1 - cvy_onnx_number(importer, "momentum", 0.9)) * 1e6) / 1e6;
    if (!importer->norm_momentum && momentum > 0 && momentum <= 1)
        convoy_model_set_norm_momentum(importer->model, importer->norm_momentum = momentum);
    importer->has_mixed_momenta |= momentum != importer->norm_momentum;
    *out = cvy_onnx_like(importer, x, 1,
                         convoy_model_batch_norm_with(importer->model, "the batch norm", x->map,
                                                      cvy_onnx_number(importer, "epsilon", 1e-5)));
    return cvy_onnx_adopt(importer, parameters, 4);
}

convoy_status cvy_onnx_dropout(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0), *ratio, *trains;
    CVY_TRY(cvy_onnx_constant(importer, 1, &ratio));
    CVY_TRY(cvy_onnx_constant(importer, 2, &trains));
    CVY_TRY(cvy_onnx_evaluate(importer, x));
    *out = *x;
    if (!trains || !trains->tensor.count || cvy_stored_element(&trains->tensor, 0) == 0)
        return CONVOY_OK;
    out->map = convoy_model_dropout(
        importer->model, x->map, ratio && ratio->tensor.count ? cvy_stored_element(&ratio->tensor, 0) : 0.5);
    return CONVOY_OK;
}

convoy_status cvy_onnx_softmax(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    int axis;
    CVY_TRY(cvy_onnx_axis(importer, cvy_onnx_integer(importer, "axis", importer->opset < 13 ? 1 : -1),
                          x->tensor.rank, &axis));
    CVY_TRY(cvy_onnx_settle(importer, x, axis));
    *out = *x;
    out->kind = VALUE_PROBABILITIES;
    return CONVOY_OK;
}
