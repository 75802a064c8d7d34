/* Ops that take tensors apart and join them: constants along any axis, feature maps along their channels. */
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

/* The range lies within the axis. `out` may be x. */
static convoy_status take(Importer *importer, Value *x, int axis, int64_t first, int64_t count, int64_t step,
                          Value *out) {
    if (count == x->tensor.shape[axis] && step == 1) {
        *out = *x;
        return CONVOY_OK;
    }
    if (x->kind != VALUE_CONSTANT) {
        if (step != 1 || count == 0)
            return REFUSE(importer,
                          "takes no channels, or takes them in steps; convoy takes only a range of them");
        CVY_TRY(cvy_onnx_settle(importer, x, axis));
        *out = cvy_onnx_like(importer, x, axis, convoy_model_slice(importer->model, x->map, first, count));
        return cvy_onnx_adopt(importer, NULL, 0);
    }
    StoredTensor view = x->tensor;
    if (count > 0 && view.count > 0)
        view.data += first * view.strides[axis] * cvy_stored_type_bytes(view.type);
    view.count = view.count ? view.count / view.shape[axis] * count : 0;
    view.strides[axis] *= count > 1 ? step : 1;
    view.shape[axis] = count;
    *out = (Value){VALUE_CONSTANT, view, x->is_integer};
    return CONVOY_OK;
}

static int64_t place(int64_t index, int64_t size, int64_t least, int64_t most) {
    return cvy_max(least, cvy_min(index < 0 ? index + size : index, most));
}

convoy_status cvy_onnx_slice(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    Ints starts, ends, axes, steps;
    CVY_TRY(cvy_onnx_ints(importer, "starts", 1, &starts));
    CVY_TRY(cvy_onnx_ints(importer, "ends", 2, &ends));
    CVY_TRY(cvy_onnx_ints(importer, "axes", 3, &axes));
    CVY_TRY(cvy_onnx_ints(importer, NULL, 4, &steps));
    if (x->kind != VALUE_CONSTANT)
        CVY_TRY(cvy_onnx_evaluate(importer, x));
    *out = *x;
    for (int i = 0, axis; i < starts.count; i++) {
        CVY_TRY(cvy_onnx_axis(importer, axes.count < 0 ? i : axes.items[i], x->tensor.rank, &axis));
        int64_t step = steps.count < 0 ? 1 : steps.items[i], size = out->tensor.shape[axis];
        if (step == 0)
            return REFUSE(importer, "has a step of 0");
        int64_t last = size - (step < 0), first = place(starts.items[i], size, 0, last);
        int64_t span = place(ends.items[i], size, -(step < 0), last) - first;
        int64_t count = size ? cvy_ceil_div(cvy_max(step < 0 ? -span : span, 0), step < 0 ? -step : step) : 0;
        /* A shuffle is settled in x itself, so that its other slices share it. */
        bool is_first_cut = out->tensor.count == x->tensor.count && x->kind == VALUE_MAP;
        CVY_TRY(take(importer, is_first_cut ? x : out, axis, first, count, step, out));
    }
    return CONVOY_OK;
}

/* `sizes` lists the parts; where it is empty, each but the last has `even` elements. */
static convoy_status take_part(Importer *importer, Value *x, int axis, const Ints *sizes, int64_t even,
                               int64_t index, Value *out) {
    int64_t total = x->tensor.shape[axis], first = 0, count = -1;
    if (sizes->count < 0 && index >= 0 && cvy_checked_multiply(index, even, &first))
        count = cvy_min(even, total - first);
    for (int i = 0; i < sizes->count && i <= index && first <= total && (i == 0 || count >= 0); i++) {
        first += i ? count : 0;
        count = i == index || i + 1 < sizes->count ? sizes->items[i] : -1;
    }
    if (count < 0 || first + count > total)
        return REFUSE(importer, "has no part %lld within %lld elements", (long long)index, (long long)total);
    if (x->kind != VALUE_CONSTANT)
        CVY_TRY(cvy_onnx_evaluate(importer, x));
    return take(importer, x, axis, first, count, 1, out);
}

convoy_status cvy_onnx_split(Importer *importer, Value *out) {
    (void)out;
    const OnnxNode *node = importer->node;
    Value *x = cvy_onnx_input(importer, 0);
    int axis;
    Ints sizes;
    CVY_TRY(cvy_onnx_axis(importer, cvy_onnx_integer(importer, "axis", 0), x->tensor.rank, &axis));
    CVY_TRY(cvy_onnx_ints(importer, "split", 1, &sizes));
    int64_t even = cvy_ceil_div(x->tensor.shape[axis], (int64_t)node->n_output);
    for (size_t i = 0; i < node->n_output; i++) {
        Value *part = cvy_onnx_value(importer, node->output[i]);
        if (part && importer->is_needed[part - importer->values])
            CVY_TRY(take_part(importer, x, axis, &sizes, even, (int64_t)i, part));
    }
    return CONVOY_OK;
}

convoy_status cvy_onnx_sequence(Importer *importer, Value *out) {
    *out = (Value){VALUE_SEQUENCE, .source = cvy_onnx_input(importer, 0),
                   .operand = cvy_onnx_input(importer, 1)};
    cvy_stored_make_dense(&out->tensor);
    return cvy_onnx_axis(importer, cvy_onnx_integer(importer, "axis", 0), out->source->tensor.rank,
                         &out->axis);
}

convoy_status cvy_onnx_sequence_at(Importer *importer, Value *out) {
    const Value *sequence = cvy_onnx_input(importer, 0);
    if (sequence->kind != VALUE_SEQUENCE)
        return REFUSE(importer, "reads no result of SplitToSequence");
    Ints sizes, position;
    CVY_TRY(cvy_onnx_list(importer, sequence->operand, &sizes));
    CVY_TRY(cvy_onnx_ints(importer, NULL, 1, &position));
    int64_t even = cvy_max(sizes.items[0], 1), parts = sizes.count, index = position.items[0];
    if (sequence->operand->tensor.rank == 0) {
        sizes.count = -1;
        parts = cvy_ceil_div(sequence->source->tensor.shape[sequence->axis], even);
    }
    return take_part(importer, sequence->source, sequence->axis, &sizes, even,
                     index < 0 ? index + parts : index, out);
}

/* The elements in one step along `axis`. */
static int64_t step_size(const StoredTensor *tensor, int axis) {
    int64_t size = 1;
    while (++axis < tensor->rank)
        size *= tensor->shape[axis];
    return size;
}

/* The newer exporter writes a change of strides as a gather of every element in its place. */
static convoy_status gather_all(Importer *importer, Value *x, int axis, const StoredTensor *indices,
                                StoredTensor shape, Value *out) {
    bool is_all = indices->count == x->tensor.shape[axis];
    CVY_TRY(cvy_onnx_spend(importer, indices->count));
    for (int64_t i = 0; is_all && i < indices->count; i++)
        is_all = cvy_stored_element(indices, i) == (double)i;
    return is_all ? cvy_onnx_reshaped(importer, x, shape, out)
                  : REFUSE(importer,
                           "picks elements of a feature map, and convoy takes only ranges of channels. "
                           "If this normalizes the images, leave that to `mean` and `std`; if it is an "
                           "adaptive pool, export at the network's usual image size");
}

convoy_status cvy_onnx_gather(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0), *given;
    int axis;
    CVY_TRY(cvy_onnx_constant(importer, 1, &given));
    CVY_TRY(cvy_onnx_axis(importer, cvy_onnx_integer(importer, "axis", 0), x->tensor.rank, &axis));
    const StoredTensor *indices = &given->tensor;
    StoredTensor shape = {.rank = x->tensor.rank - 1 + indices->rank};
    if (shape.rank > STORED_MAX_RANK)
        return REFUSE(importer, "would have over %d axes", STORED_MAX_RANK);
    for (int i = 0; i < shape.rank; i++)
        shape.shape[i] = i < axis                   ? x->tensor.shape[i]
                         : i < axis + indices->rank ? indices->shape[i - axis]
                                                    : x->tensor.shape[i + 1 - indices->rank];
    if (x->kind != VALUE_CONSTANT)
        return gather_all(importer, x, axis, indices, shape, out);
    double *elements;
    *out = (Value){.tensor = shape, .is_integer = x->is_integer};
    CVY_TRY(cvy_onnx_compute(importer, out, &elements));
    int64_t inner = step_size(&x->tensor, axis), size = x->tensor.shape[axis];
    for (int64_t i = 0; i < out->tensor.count; i++) {
        double index = trunc(cvy_stored_element(indices, i / inner % indices->count));
        if (!(index >= (double)-size && index < (double)size))
            return REFUSE(importer, "has the index %g, in an axis of %lld", index, (long long)size);
        int64_t row = i / inner / indices->count * size + ((int64_t)index + size) % size;
        elements[i] = cvy_stored_element(&x->tensor, row * inner + i % inner);
    }
    return CONVOY_OK;
}

static convoy_status join_constants(Importer *importer, int axis, Value *out) {
    double *elements;
    CVY_TRY(cvy_onnx_compute(importer, out, &elements));
    int64_t inner = step_size(&out->tensor, axis), row = out->tensor.shape[axis] * inner, first = 0;
    for (size_t input = 0; input < importer->node->n_input; input++) {
        const StoredTensor *part = &cvy_onnx_input(importer, input)->tensor;
        int64_t run = part->shape[axis] * inner;
        for (int64_t i = 0; i < part->count; i++)
            elements[i / run * row + first + i % run] = cvy_stored_element(part, i);
        first += run;
    }
    return CONVOY_OK;
}

static convoy_status join_maps(Importer *importer, int axis, Value *out) {
    convoy_tensor joined = 0;
    for (size_t input = 0; input < importer->node->n_input; input++) {
        Value *part = cvy_onnx_input(importer, input);
        CVY_TRY(cvy_onnx_settle(importer, part, axis));
        joined =
            input ? convoy_model_concat(importer->model, (convoy_tensor[]){joined, part->map}, 2) : part->map;
    }
    *out = cvy_onnx_like(importer, cvy_onnx_input(importer, 0), axis, joined);
    return CONVOY_OK;
}

convoy_status cvy_onnx_concat(Importer *importer, Value *out) {
    const Value *first = cvy_onnx_input(importer, 0);
    int axis;
    CVY_TRY(cvy_onnx_axis(importer, cvy_onnx_integer(importer, "axis", 1), first->tensor.rank, &axis));
    *out = (Value){.tensor = first->tensor, .is_integer = first->is_integer};
    out->tensor.shape[axis] = 0;
    bool are_constants = true;
    for (size_t input = 0; input < importer->node->n_input; input++) {
        const Value *part = cvy_onnx_input(importer, input);
        bool fits = part && part->tensor.rank == first->tensor.rank;
        for (int i = 0; fits && i < first->tensor.rank; i++)
            fits = i == axis ? !__builtin_add_overflow(out->tensor.shape[i], part->tensor.shape[i],
                                                       &out->tensor.shape[i])
                             : part->tensor.shape[i] == first->tensor.shape[i];
        if (!fits)
            return REFUSE(importer, "joins tensors whose shapes differ beyond axis %d", axis);
        are_constants &= part->kind == VALUE_CONSTANT;
    }
    return are_constants ? join_constants(importer, axis, out) : join_maps(importer, axis, out);
}
