/* The table of a graph's values, and the inputs and attributes of the node at hand. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

enum { MAX_VALUES = 1 << 18 };

void cvy_onnx_complain(const Importer *importer, const char *format, ...) {
    char problem[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    const OnnxNode *node = importer->node;
    if (node)
        cvy_error_set(importer->err, CONVOY_ERROR_INPUT, "%s: %.40s node '%.150s' %s", importer->file->path,
                      node->op_type, node->name[0] ? node->name : node->output[0], problem);
    else
        cvy_error_set(importer->err, CONVOY_ERROR_INPUT, "%s %s", importer->file->path, problem);
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

convoy_status cvy_onnx_list_values(Importer *importer, const OnnxGraph *graph) {
    size_t count = graph->n_initializer + graph->n_input;
    for (size_t i = 0; i < graph->n_node; i++)
        count += graph->node[i]->n_output;
    if (count > MAX_VALUES || graph->n_node > MAX_VALUES)
        return REFUSE(importer, "has over %d values or nodes; export a smaller network", MAX_VALUES);
    importer->values = cvy_tensor_file_allocate(importer->file, (int64_t)(count * sizeof(Value)));
    importer->is_needed = cvy_tensor_file_allocate(importer->file, (int64_t)count);
    const char **names = cvy_tensor_file_allocate(importer->file, (int64_t)(count * sizeof *names));
    if (!importer->values || !importer->is_needed || !names)
        return CVY_OUT_OF_MEMORY(importer->err);
    count = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        names[count++] = graph->initializer[i]->name;
    for (size_t i = 0; i < graph->n_input; i++)
        names[count++] = graph->input[i]->name;
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++)
            names[count++] = graph->node[i]->output[j];
    qsort(names, count, sizeof *names, by_text);
    importer->names = names;
    for (size_t i = 0; i < count; i++)
        if (names[i][0] &&
            (!importer->name_count || by_text(&names[importer->name_count - 1], &names[i]) != 0))
            names[importer->name_count++] = names[i];
    return CONVOY_OK;
}

Value *cvy_onnx_value(const Importer *importer, const char *name) {
    const char **found = bsearch(&name, importer->names, importer->name_count, sizeof name, by_text);
    return found ? &importer->values[found - importer->names] : NULL;
}

Value *cvy_onnx_input(const Importer *importer, size_t index) {
    return index < importer->node->n_input ? cvy_onnx_value(importer, importer->node->input[index]) : NULL;
}

convoy_status cvy_onnx_constant(const Importer *importer, size_t index, Value **out) {
    *out = cvy_onnx_input(importer, index);
    if (*out && (*out)->kind != VALUE_CONSTANT)
        return REFUSE(importer, "needs a constant as its input %zu, but that depends on the image",
                      index + 1);
    return CONVOY_OK;
}

bool cvy_onnx_is(const Importer *importer, const char *op) {
    return strcmp(importer->node->op_type, op) == 0;
}

const OnnxAttribute *cvy_onnx_attribute(const Importer *importer, const char *name) {
    for (size_t i = 0; name && i < importer->node->n_attribute; i++)
        if (strcmp(importer->node->attribute[i]->name, name) == 0)
            return importer->node->attribute[i];
    return NULL;
}

int64_t cvy_onnx_integer(const Importer *importer, const char *name, int64_t fallback) {
    const OnnxAttribute *attribute = cvy_onnx_attribute(importer, name);
    return attribute ? attribute->i : fallback;
}

double cvy_onnx_number(const Importer *importer, const char *name, double fallback) {
    const OnnxAttribute *attribute = cvy_onnx_attribute(importer, name);
    return attribute ? attribute->f : fallback;
}

const char *cvy_onnx_text(const Importer *importer, const char *name, const char *fallback) {
    const OnnxAttribute *attribute = cvy_onnx_attribute(importer, name);
    return attribute ? attribute->s : fallback;
}

/* "To the end" is written as the largest integer. Clamped, such numbers can be added without overflow. */
static int64_t clamp(double number) {
    return (int64_t)fmax(-0x1p60, fmin(number, 0x1p60));
}

convoy_status cvy_onnx_list(const Importer *importer, const Value *constant, Ints *out) {
    if (constant->kind != VALUE_CONSTANT || constant->tensor.count > MAX_INTS)
        return REFUSE(importer, "needs a constant list of at most %d sizes or axes", MAX_INTS);
    *out = (Ints){(int)constant->tensor.count};
    for (int i = 0; i < out->count; i++)
        out->items[i] = clamp(cvy_stored_element(&constant->tensor, i));
    return CONVOY_OK;
}

convoy_status cvy_onnx_ints(const Importer *importer, const char *name, size_t input, Ints *out) {
    const OnnxAttribute *attribute = cvy_onnx_attribute(importer, name);
    const Value *given = cvy_onnx_input(importer, input);
    *out = (Ints){-1};
    if (given)
        return cvy_onnx_list(importer, given, out);
    if (!attribute)
        return CONVOY_OK;
    int64_t count = (int64_t)attribute->n_ints;
    Value list = {
        VALUE_CONSTANT,
        {NULL, STORED_I64, 1, {count}, count, .data = (const char *)attribute->ints, .strides = {1}}};
    return cvy_onnx_list(importer, &list, out);
}

convoy_status cvy_onnx_axis(const Importer *importer, int64_t given, int rank, int *axis) {
    if (given < -rank || given >= rank)
        return REFUSE(importer, "names axis %lld of %d", (long long)given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return CONVOY_OK;
}

convoy_status cvy_onnx_axes(const Importer *importer, size_t input, int rank, unsigned *axes) {
    Ints list;
    CVY_TRY(cvy_onnx_ints(importer, "axes", input, &list));
    *axes = 0;
    for (int i = 0, axis; i < list.count; i++) {
        CVY_TRY(cvy_onnx_axis(importer, list.items[i], rank, &axis));
        *axes |= 1u << axis;
    }
    return CONVOY_OK;
}

convoy_status cvy_onnx_spend(Importer *importer, int64_t elements) {
    importer->elements_left -= elements;
    return importer->elements_left >= 0
               ? CONVOY_OK
               : REFUSE(importer,
                        "computes too many constants; export with constant folding, or less arithmetic "
                        "on the weights");
}

convoy_status cvy_onnx_compute(Importer *importer, Value *out, double **elements) {
    if (!cvy_stored_make_dense(&out->tensor))
        return REFUSE(importer, "would have the shape %s",
                      cvy_shape_text(out->tensor.shape, out->tensor.rank).text);
    CVY_TRY(cvy_onnx_spend(importer, out->tensor.count));
    *elements = cvy_tensor_file_allocate(importer->file, out->tensor.count * (int64_t)sizeof **elements);
    out->kind = VALUE_CONSTANT;
    out->origin = NULL;
    out->tensor.type = STORED_F64;
    out->tensor.data = (const char *)*elements;
    return *elements ? CONVOY_OK : CVY_OUT_OF_MEMORY(importer->err);
}
