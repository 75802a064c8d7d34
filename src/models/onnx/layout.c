/* ONNX spells out where the channels of a feature map lie, and convoy does not. So transposes and reshapes
 * cost nothing here: they are tracked, and only a flattening or a channel shuffle becomes an op. */
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

/* Keeps the order in its one shortest form, so that orders can be compared. */
static bool append(ElementOrder *order, int64_t size, int64_t stride) {
    if (size == 1)
        return true;
    if (order->count > 0 && order->factors[order->count - 1].stride == size * stride)
        size *= order->factors[--order->count].size;
    if (order->count == MAX_FACTORS)
        return false;
    order->factors[order->count].size = size;
    order->factors[order->count++].stride = stride;
    return true;
}

bool cvy_onnx_same_order(const ElementOrder *a, const ElementOrder *b) {
    return a->count == b->count && memcmp(a->factors, b->factors, (size_t)a->count * sizeof *a->factors) == 0;
}

static int64_t size_after(const Value *value, int axis) {
    int64_t size = 1;
    while (++axis < value->tensor.rank)
        size *= value->tensor.shape[axis];
    return size;
}

/* The order of a map whose channels, shuffled in `groups`, lie along `axis`, and its pixels around them. */
static ElementOrder order_with(const Importer *importer, const Value *value, int axis, int64_t groups) {
    int64_t channels = value->tensor.shape[axis], pixels = value->tensor.count / importer->batch / channels;
    int64_t after = size_after(value, axis);
    ElementOrder order = {0};
    if (pixels % after)
        return (ElementOrder){-1};
    append(&order, importer->batch, channels * pixels);
    append(&order, pixels / after, after);
    append(&order, channels / groups, pixels);
    append(&order, groups, channels / groups * pixels);
    append(&order, after, 1);
    return order;
}

Value cvy_onnx_like(const Importer *importer, const Value *like, int axis, convoy_tensor map) {
    Value value = {VALUE_MAP, like->tensor, .map = map};
    /* After a mistake of the builder there is no map, and the import ends with this node. */
    value.tensor.shape[axis] = cvy_max(1, convoy_model_channels(importer->model, map));
    cvy_stored_make_dense(&value.tensor);
    value.order = order_with(importer, &value, axis, 1);
    return value;
}

Value cvy_onnx_nchw(const Importer *importer, convoy_tensor map) {
    int64_t height = map ? convoy_model_height(importer->model, map) : 1;
    int64_t width = map ? convoy_model_width(importer->model, map) : 1;
    return cvy_onnx_like(
        importer, &(Value){.tensor = {.rank = 4, .shape = {importer->batch, 1, height, width}}}, 1, map);
}

bool cvy_onnx_is_in_order(const Value *value) {
    return value->order.count <= 1;
}

enum { NOT_THERE, FLATTENED = -1 };

/* The groups of the shuffle that puts the channels along `axis` (1 for none), FLATTENED or NOT_THERE. */
static int64_t find_channels(const Importer *importer, const Value *value, int axis) {
    if (!value->map || axis < 0 || axis >= value->tensor.rank)
        return NOT_THERE;
    int64_t channels = convoy_model_channels(importer->model, value->map);
    for (int i = -1; value->tensor.shape[axis] == channels && i < value->order.count; i++) {
        int64_t groups = i < 0 ? 1 : value->order.factors[i].size;
        ElementOrder expected = order_with(importer, value, axis, channels % groups ? 1 : groups);
        if (cvy_onnx_same_order(&expected, &value->order))
            return groups;
    }
    return value->tensor.shape[axis] == value->tensor.count / importer->batch &&
                   size_after(value, axis) == 1 && cvy_onnx_is_in_order(value)
               ? FLATTENED
               : NOT_THERE;
}

bool cvy_onnx_has_channels_at(const Importer *importer, const Value *value, int axis) {
    return find_channels(importer, value, axis) != NOT_THERE;
}

int cvy_onnx_channel_axis(const Importer *importer, const Value *value) {
    for (int i = 1; i <= value->tensor.rank; i++)
        if (cvy_onnx_has_channels_at(importer, value, i % value->tensor.rank))
            return i % value->tensor.rank;
    return -1;
}

convoy_status cvy_onnx_settle(Importer *importer, Value *value, int axis) {
    CVY_TRY(cvy_onnx_evaluate(importer, value));
    int64_t groups = find_channels(importer, value, axis);
    if (groups == NOT_THERE)
        return REFUSE(
            importer,
            "works along an axis of a tensor %s that is not its channels, or mixes them with pixels; "
            "convoy takes only convolutional networks",
            cvy_shape_text(value->tensor.shape, value->tensor.rank).text);
    if (groups != 1)
        *value = cvy_onnx_like(importer, value, axis,
                               groups == FLATTENED
                                   ? convoy_model_flatten(importer->model, value->map)
                                   : convoy_model_shuffle(importer->model, value->map, (int)groups));
    return cvy_onnx_adopt(importer, NULL, 0);
}

bool cvy_onnx_reorder(Value *value, const int *permutation) {
    /* Splits the factors where the axes begin. */
    ElementOrder of_axis[STORED_MAX_RANK] = {0}, left = value->order;
    for (int axis = 0, next = 0; axis < value->tensor.rank; axis++)
        for (int64_t missing = value->tensor.shape[axis]; missing > 1;) {
            int64_t *size = &left.factors[next].size, taken = cvy_min(*size, missing);
            if (*size % taken || missing % taken)
                return false;
            *size /= taken;
            missing /= taken;
            append(&of_axis[axis], taken, left.factors[next].stride * *size);
            next += *size == 1;
        }
    value->order = (ElementOrder){0};
    for (int axis = 0; axis < value->tensor.rank; axis++) {
        const ElementOrder *part = &of_axis[permutation[axis]];
        for (int i = 0; i < part->count; i++)
            if (!append(&value->order, part->factors[i].size, part->factors[i].stride))
                return false;
    }
    return true;
}
