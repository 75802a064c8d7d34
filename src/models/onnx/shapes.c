/* Ops that change only the shape of a constant or a feature map. */
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

static convoy_status check_rank(const Importer *importer, int rank) {
    return rank <= STORED_MAX_RANK ? CONVOY_OK : REFUSE(importer, "would have over %d axes", STORED_MAX_RANK);
}

convoy_status cvy_onnx_widen(const Importer *importer, StoredTensor *wide, const int64_t *shape, int rank) {
    CVY_TRY(check_rank(importer, rank));
    StoredTensor result = {.rank = (int)cvy_max(wide->rank, rank)};
    bool fits = true;
    for (int back = 1; back <= result.rank; back++) {
        int64_t a = back <= wide->rank ? wide->shape[wide->rank - back] : 1;
        int64_t b = back <= rank ? shape[rank - back] : 1;
        fits &= a == b || a == 1 || b == 1;
        result.shape[result.rank - back] = a == 1 ? b : a;
    }
    if (!fits || !cvy_stored_make_dense(&result))
        return REFUSE(importer, "cannot broadcast %s with %s", cvy_shape_text(wide->shape, wide->rank).text,
                      cvy_shape_text(shape, rank).text);
    *wide = result;
    return CONVOY_OK;
}

StoredTensor cvy_onnx_repeated(const StoredTensor *tensor, const StoredTensor *wide) {
    StoredTensor view = *wide;
    view.type = tensor->type;
    view.data = tensor->data;
    for (int axis = 0; axis < view.rank; axis++) {
        int own = axis - (view.rank - tensor->rank);
        view.strides[axis] = own < 0 || tensor->shape[own] == 1 ? 0 : tensor->strides[own];
    }
    return view;
}

/* Two readers of one activation must share it, so it is made before the value is copied. */
static convoy_status prepare(Importer *importer, Value *x) {
    return x->kind == VALUE_CONSTANT ? CONVOY_OK : cvy_onnx_evaluate(importer, x);
}

convoy_status cvy_onnx_reshaped(Importer *importer, Value *x, StoredTensor shape, Value *out) {
    if (!cvy_stored_make_dense(&shape) || shape.count != x->tensor.count)
        return REFUSE(importer,
                      "cannot turn the shape %s into %s; give the `image-size` that it was exported with",
                      cvy_shape_text(x->tensor.shape, x->tensor.rank).text,
                      cvy_shape_text(shape.shape, shape.rank).text);
    CVY_TRY(prepare(importer, x));
    *out = *x;
    shape.type = x->tensor.type;
    shape.data = x->tensor.data;
    out->tensor = shape;
    if (x->kind != VALUE_CONSTANT || cvy_stored_is_dense(&x->tensor))
        return CONVOY_OK;
    double *elements;
    CVY_TRY(cvy_onnx_compute(importer, out, &elements));
    for (int64_t i = 0; i < shape.count; i++)
        elements[i] = cvy_stored_element(&x->tensor, i);
    return CONVOY_OK;
}

convoy_status cvy_onnx_reshape(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    Ints sizes;
    CVY_TRY(cvy_onnx_ints(importer, NULL, 1, &sizes));
    CVY_TRY(check_rank(importer, sizes.count));
    StoredTensor shape = {.rank = sizes.count};
    int free_axis = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = sizes.items[axis];
        if (size == 0 && axis < x->tensor.rank && !cvy_onnx_integer(importer, "allowzero", 0))
            size = x->tensor.shape[axis];
        if (size == -1 && free_axis < 0)
            free_axis = axis;
        shape.shape[axis] = axis == free_axis ? 1 : size;
    }
    if (free_axis >= 0 && cvy_stored_make_dense(&shape) && shape.count > 0)
        shape.shape[free_axis] = x->tensor.count / shape.count;
    return cvy_onnx_reshaped(importer, x, shape, out);
}

convoy_status cvy_onnx_flatten(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    int64_t given = cvy_onnx_integer(importer, "axis", 1);
    int split = x->tensor.rank;
    if (given != split)
        CVY_TRY(cvy_onnx_axis(importer, given, x->tensor.rank, &split));
    StoredTensor shape = {.rank = 2, .shape = {1, 1}};
    for (int axis = 0; axis < x->tensor.rank; axis++)
        shape.shape[axis >= split] *= x->tensor.shape[axis];
    return cvy_onnx_reshaped(importer, x, shape, out);
}

convoy_status cvy_onnx_squeeze(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    unsigned axes;
    CVY_TRY(cvy_onnx_axes(importer, 1, x->tensor.rank, &axes));
    StoredTensor shape = {0};
    for (int axis = 0; axis < x->tensor.rank; axis++)
        if (axes ? !(axes >> axis & 1) : x->tensor.shape[axis] != 1)
            shape.shape[shape.rank++] = x->tensor.shape[axis];
    return cvy_onnx_reshaped(importer, x, shape, out);
}

convoy_status cvy_onnx_unsqueeze(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    Ints list;
    unsigned axes;
    CVY_TRY(cvy_onnx_ints(importer, "axes", 1, &list));
    StoredTensor shape = {.rank = x->tensor.rank + (int)cvy_max(list.count, 0)};
    CVY_TRY(check_rank(importer, shape.rank));
    CVY_TRY(cvy_onnx_axes(importer, 1, shape.rank, &axes));
    for (int axis = 0, next = 0; axis < shape.rank; axis++)
        shape.shape[axis] = axes >> axis & 1 || next == x->tensor.rank ? 1 : x->tensor.shape[next++];
    return cvy_onnx_reshaped(importer, x, shape, out);
}

convoy_status cvy_onnx_transpose(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    int rank = x->tensor.rank, permutation[STORED_MAX_RANK];
    Ints given;
    CVY_TRY(cvy_onnx_ints(importer, "perm", NO_INPUT, &given));
    unsigned seen = 0;
    for (int axis = 0; axis < rank; axis++) {
        CVY_TRY(cvy_onnx_axis(importer, given.count < 0 ? rank - 1 - axis : given.items[axis], rank,
                              &permutation[axis]));
        seen |= 1u << permutation[axis];
    }
    if (seen != (1u << rank) - 1)
        return REFUSE(importer, "has a perm that is no permutation of %d axes", rank);
    CVY_TRY(prepare(importer, x));
    *out = *x;
    if (x->kind == VALUE_MAP && !cvy_onnx_reorder(out, permutation))
        return REFUSE(importer, "mixes channels with pixels; convoy takes only convolutional networks");
    for (int axis = 0; axis < rank; axis++) {
        out->tensor.shape[axis] = x->tensor.shape[permutation[axis]];
        out->tensor.strides[axis] = x->tensor.strides[permutation[axis]];
    }
    return CONVOY_OK;
}

convoy_status cvy_onnx_expand(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    Ints sizes;
    StoredTensor wide = x->tensor;
    CVY_TRY(cvy_onnx_ints(importer, NULL, 1, &sizes));
    CVY_TRY(cvy_onnx_widen(importer, &wide, sizes.items, sizes.count));
    if (wide.count == x->tensor.count && wide.count > 0)
        return cvy_onnx_reshaped(importer, x, wide, out);
    if (x->kind == VALUE_CONSTANT)
        *out = (Value){VALUE_CONSTANT, cvy_onnx_repeated(&x->tensor, &wide), x->is_integer};
    else
        *out = (Value){VALUE_EXPANDED, wide, .source = x};
    return CONVOY_OK;
}
