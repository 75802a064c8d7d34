/* Convolutions, pools and the padding before them. */
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"

/* Far above what the builder takes, so that it names the limit; low enough for an int. */
enum { MAX_SETTING = 1 << 14 };

typedef struct {
    int size[2], stride[2], dilation[2];
    int pads[4];     /* top, left, bottom, right, with those of a Pad before the node */
    int own_padding; /* the node's own, summed */
} WindowAttributes;

static convoy_status read_setting(const Importer *importer, const char *name, int count, int least,
                                  int *values) {
    Ints given;
    CVY_TRY(cvy_onnx_ints(importer, name, NO_INPUT, &given));
    for (int i = 0; given.count >= 0 && i < count; i++) {
        if (given.count != count || given.items[i] < least || given.items[i] > MAX_SETTING)
            return REFUSE(importer, "has %s that convoy lacks; it takes %d, from %d up", name, count, least);
        values[i] = (int)given.items[i];
    }
    return CONVOY_OK;
}

/* Makes x a map of the shape [N, C, H, W]. */
static convoy_status settle_image(Importer *importer, Value *x) {
    if (x->tensor.rank != 4)
        return REFUSE(importer, "works on %d axes; convoy takes only images, [N, C, H, W]", x->tensor.rank);
    CVY_TRY(cvy_onnx_settle(importer, x, 1));
    Value plain = cvy_onnx_nchw(importer, x->map);
    return memcmp(plain.tensor.shape, x->tensor.shape, 4 * sizeof *x->tensor.shape) == 0
               ? CONVOY_OK
               : REFUSE(importer, "reads a feature map whose pixels were rearranged; convoy cannot do that");
}

/* `geometry` comes with its size, where the weights tell it. Gives the map under any padding. */
static convoy_status read_geometry(Importer *importer, WindowAttributes *geometry, convoy_tensor *map) {
    Value *x = cvy_onnx_input(importer, 0);
    if (x->kind != VALUE_PADDED)
        CVY_TRY(settle_image(importer, x));
    *map = x->map;
    *geometry = (WindowAttributes){{geometry->size[0], geometry->size[1]}, {1, 1}, {1, 1}};
    CVY_TRY(read_setting(importer, "kernel_shape", 2, 1, geometry->size));
    CVY_TRY(read_setting(importer, "strides", 2, 1, geometry->stride));
    CVY_TRY(read_setting(importer, "dilations", 2, 1, geometry->dilation));
    CVY_TRY(read_setting(importer, "pads", 4, 0, geometry->pads));
    const char *mode = cvy_onnx_text(importer, "auto_pad", "NOTSET");
    bool is_lower = strcmp(mode, "SAME_LOWER") == 0, is_same = is_lower || strcmp(mode, "SAME_UPPER") == 0;
    if (!is_same && strcmp(mode, "NOTSET") != 0 && strcmp(mode, "VALID") != 0)
        return REFUSE(importer, "has the auto_pad %.40s, which convoy lacks", mode);
    for (int i = 0; is_same && i < 2; i++) {
        int64_t size = x->tensor.shape[2 + i], reach = (geometry->size[i] - 1) * geometry->dilation[i] + 1;
        int total = (int)cvy_max((size - 1) / geometry->stride[i] * geometry->stride[i] + reach - size, 0);
        geometry->pads[i] = (total + is_lower) / 2;
        geometry->pads[2 + i] = total - geometry->pads[i];
    }
    for (int i = 0; i < 4; i++) {
        geometry->own_padding += geometry->pads[i];
        geometry->pads[i] += x->kind == VALUE_PADDED ? (int)x->pads[i] : 0;
    }
    return CONVOY_OK;
}

static convoy_window window_of(const WindowAttributes *geometry) {
    const int *pads = geometry->pads;
    return (convoy_window){
        geometry->size[0], geometry->size[1], geometry->stride[0], pads[0], pads[1], pads[2], pads[3]};
}

convoy_status cvy_onnx_pad(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0), *fill;
    Ints pads;
    CVY_TRY(cvy_onnx_ints(importer, "pads", 1, &pads));
    CVY_TRY(cvy_onnx_constant(importer, 2, &fill));
    CVY_TRY(settle_image(importer, x));
    *out = *x;
    out->number = fill && fill->tensor.count ? cvy_stored_element(&fill->tensor, 0)
                                             : cvy_onnx_number(importer, "value", 0);
    bool is_spatial = pads.count == 8 && !pads.items[0] && !pads.items[1] && !pads.items[4] && !pads.items[5];
    for (int i = 0; is_spatial && i < 4; i++) {
        out->pads[i] = pads.items[i < 2 ? 2 + i : 4 + i];
        is_spatial = out->pads[i] >= 0 && out->pads[i] <= MAX_SETTING;
        out->tensor.shape[2 + i % 2] += is_spatial ? out->pads[i] : 0;
        out->kind = out->pads[i] ? VALUE_PADDED : out->kind;
    }
    const char *mode = cvy_onnx_text(importer, "mode", "constant");
    if (!is_spatial || !cvy_stored_make_dense(&out->tensor))
        return REFUSE(importer, "has pads that convoy lacks; it only adds rows and columns");
    if (out->kind == VALUE_PADDED && strcmp(mode, "constant") != 0)
        return REFUSE(importer,
                      "has the mode %.40s, and convoy pads only with zeros; use padding_mode='zeros'", mode);
    return CONVOY_OK;
}

static convoy_status check_fill(const Importer *importer, bool is_max_pool) {
    const Value *x = cvy_onnx_input(importer, 0);
    if (x->kind != VALUE_PADDED || (is_max_pool ? x->number < -6e4 : x->number == 0))
        return CONVOY_OK;
    return REFUSE(importer, "follows a Pad with the value %g; convoy takes only %s there", x->number,
                  is_max_pool ? "minus infinity" : "0");
}

convoy_status cvy_onnx_conv(Importer *importer, Value *out) {
    Value *weight, *bias;
    CVY_TRY(cvy_onnx_constant(importer, 1, &weight));
    const int64_t *shape = weight->tensor.shape;
    WindowAttributes geometry = {{(int)cvy_min(shape[2], MAX_SETTING), (int)cvy_min(shape[3], MAX_SETTING)}};
    convoy_tensor x;
    CVY_TRY(read_geometry(importer, &geometry, &x));
    CVY_TRY(check_fill(importer, false));
    int64_t groups = cvy_onnx_integer(importer, "group", 1),
            channels = convoy_model_channels(importer->model, x);
    if (weight->tensor.rank != 4 || groups < 1 || channels % groups || channels / groups != shape[1] ||
        shape[2] != geometry.size[0] || shape[3] != geometry.size[1])
        return REFUSE(importer, "has weights of %s, which do not suit %lld channels in %lld groups",
                      cvy_shape_text(shape, weight->tensor.rank).text, (long long)channels,
                      (long long)groups);
    CVY_TRY(cvy_onnx_bias(importer, 2, shape[0], &bias));
    convoy_conv_options options = {.stride_x = geometry.stride[1],
                                   .dilation_y = geometry.dilation[0],
                                   .dilation_x = geometry.dilation[1],
                                   .groups = (int)groups,
                                   .has_bias = bias != NULL};
    *out = cvy_onnx_nchw(importer, convoy_model_conv_with(importer->model, "the convolution", x, shape[0],
                                                          window_of(&geometry), options));
    return cvy_onnx_adopt(importer, (Parameter[]){{weight, "weight"}, {bias, "bias"}}, bias ? 2 : 1);
}

convoy_status cvy_onnx_pool(Importer *importer, Value *out) {
    const Value *input = cvy_onnx_input(importer, 0);
    bool is_average = cvy_onnx_is(importer, "AveragePool"), is_padded = input->kind == VALUE_PADDED;
    WindowAttributes geometry = {0};
    convoy_tensor x;
    CVY_TRY(read_geometry(importer, &geometry, &x));
    CVY_TRY(check_fill(importer, !is_average));
    if (geometry.dilation[0] != 1 || geometry.dilation[1] != 1)
        return REFUSE(importer, "has dilations, which convoy has only in convolutions");
    bool counts_own = geometry.own_padding && cvy_onnx_integer(importer, "count_include_pad", 0);
    convoy_pool_options options = {.stride_x = geometry.stride[1],
                                   .is_average = is_average,
                                   .rounds_up = cvy_onnx_integer(importer, "ceil_mode", 0) != 0,
                                   .counts_padding = is_average && (counts_own || is_padded)};
    if (is_padded && (options.rounds_up || (is_average && geometry.own_padding && !counts_own)))
        return REFUSE(importer, "has pads or a ceil_mode that cannot be joined with the Pad before it");
    bool is_global = is_average && !is_padded && !geometry.own_padding &&
                     geometry.size[0] == input->tensor.shape[2] && geometry.size[1] == input->tensor.shape[3];
    if (is_global)
        x = convoy_model_global_avg_pool(importer->model, x);
    /* An adaptive pool that had nothing to do at the exported size is written as a window of one pixel. */
    else if (geometry.size[0] * geometry.size[1] * (int64_t)geometry.stride[0] * geometry.stride[1] != 1 ||
             geometry.own_padding || is_padded)
        x = convoy_model_pool(importer->model, x, window_of(&geometry), options);
    *out = cvy_onnx_nchw(importer, x);
    return CONVOY_OK;
}

convoy_status cvy_onnx_global_pool(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    CVY_TRY(settle_image(importer, x));
    convoy_window whole = {(int)x->tensor.shape[2], (int)x->tensor.shape[3], 1};
    *out = cvy_onnx_nchw(importer, cvy_onnx_is(importer, "GlobalMaxPool")
                                       ? convoy_model_max_pool(importer->model, x->map, whole)
                                       : convoy_model_global_avg_pool(importer->model, x->map));
    return CONVOY_OK;
}

/* A mean over all pixels, all rows or all columns. 0 where it is none of these. */
static convoy_tensor pool_axes(Importer *importer, const Value *x, int channel_axis, unsigned axes) {
    int height = convoy_model_height(importer->model, x->map),
        width = convoy_model_width(importer->model, x->map);
    int64_t reduced = 1, kept_before = 1;
    for (int axis = 0; axis < x->tensor.rank; axis++)
        if (axes >> axis & 1)
            reduced *= x->tensor.shape[axis];
        else if (axis != channel_axis && reduced == 1)
            kept_before *= x->tensor.shape[axis];
    if (kept_before == importer->batch && reduced == (int64_t)height * width)
        return convoy_model_global_avg_pool(importer->model, x->map);
    if (kept_before == importer->batch && reduced == height && __builtin_popcount(axes) == 1)
        return convoy_model_adaptive_avg_pool(importer->model, x->map, 1, width);
    if (kept_before == importer->batch * height && reduced == width && __builtin_popcount(axes) == 1)
        return convoy_model_adaptive_avg_pool(importer->model, x->map, height, 1);
    return reduced == 1 ? x->map : 0;
}

convoy_status cvy_onnx_mean(Importer *importer, Value *out) {
    Value *x = cvy_onnx_input(importer, 0);
    convoy_status status = CONVOY_OK;
    if (cvy_onnx_continue_norm(importer, out, &status))
        return status;
    unsigned axes;
    CVY_TRY(cvy_onnx_axes(importer, 1, x->tensor.rank, &axes));
    CVY_TRY(cvy_onnx_evaluate(importer, x));
    int axis = 1;
    while (axis < x->tensor.rank && (axes >> axis & 1 || !cvy_onnx_has_channels_at(importer, x, axis)))
        axis++;
    if (axes && !(axes & 1) && axis < x->tensor.rank)
        CVY_TRY(cvy_onnx_settle(importer, x, axis));
    convoy_tensor pooled =
        axes && !(axes & 1) && axis < x->tensor.rank ? pool_axes(importer, x, axis, axes) : 0;
    CVY_TRY(cvy_onnx_adopt(importer, NULL, 0));
    if (!pooled)
        return REFUSE(
            importer,
            "has axes that convoy lacks; it averages over pixels, and in a layer norm over channels");
    Value like = {0};
    int new_axis = 0;
    for (int i = 0; i < x->tensor.rank; i++) {
        new_axis = i == axis ? like.tensor.rank : new_axis;
        if (!(axes >> i & 1) || cvy_onnx_integer(importer, "keepdims", 1))
            like.tensor.shape[like.tensor.rank++] = axes >> i & 1 ? 1 : x->tensor.shape[i];
    }
    *out = cvy_onnx_like(importer, &like, new_axis, pooled);
    return CONVOY_OK;
}
