/* Ops that make constants, and those that change nothing. */
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

static convoy_status view_of(Importer *importer, const OnnxTensor *tensor, Value *out) {
    *out = (Value){VALUE_CONSTANT, .is_integer = !cvy_onnx_type_is_float(tensor->data_type)};
    return cvy_onnx_view(importer->file, tensor, &out->tensor, importer->err);
}

convoy_status cvy_onnx_literal(Importer *importer, Value *out) {
    const OnnxAttribute *value = importer->node->n_attribute ? importer->node->attribute[0] : NULL;
    if (!value)
        return REFUSE(importer, "has no value");
    if (value->t)
        return view_of(importer, value->t, out);
    bool is_integer = strstr(value->name, "int"), is_list = value->name[strlen(value->name) - 1] == 's';
    const void *data = is_integer ? (const void *)(is_list ? value->ints : &value->i)
                                  : (const void *)(is_list ? value->floats : &value->f);
    *out = (Value){VALUE_CONSTANT,
                   {.type = is_integer ? STORED_I64 : STORED_F32,
                    .rank = is_list,
                    .shape = {(int64_t)(is_integer ? value->n_ints : value->n_floats)},
                    .data = data ? data : ""},
                   is_integer};
    cvy_stored_make_dense(&out->tensor);
    return CONVOY_OK;
}

convoy_status cvy_onnx_identity(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    if (x->kind == VALUE_FORMULA && cvy_onnx_activation(x))
        CVY_TRY(cvy_onnx_evaluate(importer, x));
    *out = *x;
    /* The older exporter stores equal tensors once, and gives each further one its name in this way. Its
     * other values are named by a path, and the newer exporter names its nodes "node_...". */
    const OnnxNode *node = importer->node;
    if (x->origin == x && node->output[0][0] != '/' && strncmp(node->name, "node_", 5) != 0) {
        out->tensor.name = node->output[0];
        out->origin = out;
        out->is_taken = false;
    }
    return CONVOY_OK;
}

convoy_status cvy_onnx_cast(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    const Value *like = cvy_onnx_input(importer, 1);
    int64_t to = like ? (like->is_integer ? ONNX_INT64 : ONNX_FLOAT) : cvy_onnx_integer(importer, "to", 0);
    /* The precision is the job's to choose. */
    if (cvy_onnx_type_is_float(to)) {
        *out = *x;
        out->is_integer = false;
        return CONVOY_OK;
    }
    if (x->kind != VALUE_CONSTANT || (to != ONNX_INT64 && to != ONNX_INT32 && to != ONNX_BOOL))
        return REFUSE(importer, "casts to type %lld; convoy takes only floating-point networks",
                      (long long)to);
    double *elements;
    *out = (Value){.tensor = x->tensor, .is_integer = true};
    CVY_TRY(cvy_onnx_compute(importer, out, &elements));
    for (int64_t i = 0; i < out->tensor.count; i++) {
        double element = cvy_stored_element(&x->tensor, i);
        elements[i] = to == ONNX_BOOL ? element != 0 : trunc(element);
    }
    return CONVOY_OK;
}

static int64_t bound(int64_t given, int rank) {
    return given < 0 ? cvy_max(given, -rank) + rank : cvy_min(given, rank);
}

convoy_status cvy_onnx_shape(Importer *importer, Value *out) {
    const StoredTensor *x = &cvy_onnx_input(importer, 0)->tensor;
    int64_t start = bound(cvy_onnx_integer(importer, "start", 0), x->rank);
    int64_t end = bound(cvy_onnx_integer(importer, "end", x->rank), x->rank);
    double *elements;
    *out = (Value){.tensor = {.rank = 1, .shape = {cvy_max(end - start, 0)}}, .is_integer = true};
    CVY_TRY(cvy_onnx_compute(importer, out, &elements));
    for (int64_t axis = start; axis < end; axis++)
        elements[axis - start] = (double)x->shape[axis];
    return CONVOY_OK;
}

convoy_status cvy_onnx_filled(Importer *importer, Value *out) {
    static const float zero = 0;
    const OnnxAttribute *value = cvy_onnx_attribute(importer, "value");
    *out = (Value){VALUE_CONSTANT, {.type = STORED_F32, .count = 1, .data = (const char *)&zero}};
    if (value && value->t)
        CVY_TRY(view_of(importer, value->t, out));
    if (out->tensor.count != 1)
        return REFUSE(importer, "has no single number to fill with");
    Ints shape;
    StoredTensor wide = {0};
    CVY_TRY(cvy_onnx_ints(importer, NULL, 0, &shape));
    CVY_TRY(cvy_onnx_widen(importer, &wide, shape.items, shape.count));
    out->tensor.rank = 0;
    out->tensor = cvy_onnx_repeated(&out->tensor, &wide);
    return CONVOY_OK;
}

convoy_status cvy_onnx_range(Importer *importer, Value *out) {
    enum { START, LIMIT, STEP };
    double given[3], *elements;
    for (size_t i = START; i <= STEP; i++) {
        const Value *input = cvy_onnx_input(importer, i);
        if (input->kind != VALUE_CONSTANT || input->tensor.count != 1)
            return REFUSE(importer, "needs three constant numbers");
        given[i] = cvy_stored_element(&input->tensor, 0);
        out->is_integer = input->is_integer;
    }
    double count = fmin(fmax(ceil((given[LIMIT] - given[START]) / given[STEP]), 0), 0x1p40);
    out->tensor = (StoredTensor){.rank = 1, .shape = {(int64_t)count}};
    CVY_TRY(cvy_onnx_compute(importer, out, &elements));
    for (int64_t i = 0; i < out->tensor.count; i++)
        elements[i] = given[START] + (double)i * given[STEP];
    return CONVOY_OK;
}
