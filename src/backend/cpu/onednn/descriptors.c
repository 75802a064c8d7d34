#include "backend/cpu/onednn/descriptors.h"

#include "backend/cpu/kernel_set.h"
#include "base/sizes.h"

_Static_assert(CONV_FILTER_BLOCK == 16, "dnnl_Ohwi16o must be the stored layout");

enum { SOURCE, FILTER, DESTINATION, TENSOR_COUNT };

typedef struct {
    dnnl_dims_t strides, before, after;
} Geometry;

#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t OnednnLayout;

static dnnl_status_t layout_init(OnednnLayout *layout, const dnnl_dims_t dims, dnnl_data_type_t type,
                                 dnnl_format_tag_t tag) {
    return dnnl_memory_desc_create_with_tag(layout, 4, dims, type, tag);
}

static const_dnnl_memory_desc_t layout_handle(const OnednnLayout *layout) {
    return *layout;
}

static void layout_release(OnednnLayout *layout) {
    dnnl_memory_desc_destroy(*layout);
}

static dnnl_status_t describe(dnnl_engine_t engine, int32_t op, const OnednnLayout *t, const Geometry *g,
                              const_dnnl_primitive_attr_t attributes, const_dnnl_primitive_desc_t forward,
                              dnnl_primitive_desc_t *out) {
    if (op == OP_CONV)
        return dnnl_convolution_forward_primitive_desc_create(
            out, engine, dnnl_forward_training, dnnl_convolution_direct, t[SOURCE], t[FILTER], NULL,
            t[DESTINATION], g->strides, NULL, g->before, g->after, attributes);
    if (op == OP_CONV_DATA_GRAD)
        return dnnl_convolution_backward_data_primitive_desc_create(
            out, engine, dnnl_convolution_direct, t[SOURCE], t[FILTER], t[DESTINATION], g->strides, NULL,
            g->before, g->after, forward, attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        out, engine, dnnl_convolution_direct, t[SOURCE], t[FILTER], NULL, t[DESTINATION], g->strides, NULL,
        g->before, g->after, forward, attributes);
}
#else
typedef dnnl_memory_desc_t OnednnLayout;

static dnnl_status_t layout_init(OnednnLayout *layout, const dnnl_dims_t dims, dnnl_data_type_t type,
                                 dnnl_format_tag_t tag) {
    return dnnl_memory_desc_init_by_tag(layout, 4, dims, type, tag);
}

static const dnnl_memory_desc_t *layout_handle(const OnednnLayout *layout) {
    return layout;
}

static void layout_release(OnednnLayout *layout) {
    (void)layout;
}

static dnnl_status_t describe(dnnl_engine_t engine, int32_t op, const OnednnLayout *t, const Geometry *g,
                              const_dnnl_primitive_attr_t attributes, const_dnnl_primitive_desc_t forward,
                              dnnl_primitive_desc_t *out) {
    dnnl_convolution_desc_t conv;
    dnnl_status_t status;
    if (op == OP_CONV)
        status = dnnl_convolution_forward_desc_init(&conv, dnnl_forward_training, dnnl_convolution_direct,
                                                    &t[SOURCE], &t[FILTER], NULL, &t[DESTINATION], g->strides,
                                                    g->before, g->after);
    else if (op == OP_CONV_DATA_GRAD)
        status =
            dnnl_convolution_backward_data_desc_init(&conv, dnnl_convolution_direct, &t[SOURCE], &t[FILTER],
                                                     &t[DESTINATION], g->strides, g->before, g->after);
    else
        status = dnnl_convolution_backward_weights_desc_init(&conv, dnnl_convolution_direct, &t[SOURCE],
                                                             &t[FILTER], NULL, &t[DESTINATION], g->strides,
                                                             g->before, g->after);
    return status ? status : dnnl_primitive_desc_create(out, &conv, attributes, engine, forward);
}
#endif

static dnnl_status_t layout_of(OnednnLayout *layout, const TensorSpec *tensor, DType dtype,
                               dnnl_format_tag_t tag) {
    dnnl_data_type_t type = dtype == DTYPE_F32 ? dnnl_f32 : dtype == DTYPE_BF16 ? dnnl_bf16 : dnnl_f16;
    return layout_init(layout, (dnnl_dims_t){tensor->n, tensor->c, tensor->h, tensor->w}, type, tag);
}

dnnl_status_t cvy_onednn_describe(dnnl_engine_t engine, const NodeSpec *spec, dnnl_primitive_desc_t *out) {
    int32_t op = spec->op;
    const Window *window = &spec->attributes.window;
    const TensorSpec *input = &spec->operands[op == OP_CONV_DATA_GRAD ? ROLE_RESULT : ROLE_X];
    const TensorSpec *output = &spec->operands[op == OP_CONV             ? ROLE_RESULT
                                               : op == OP_CONV_DATA_GRAD ? ROLE_X
                                                                         : ROLE_DY];
    if (cvy_spec_features(spec) & (FEATURE_GROUPS | FEATURE_DILATION) || window->pad_top < 0 ||
        window->pad_left < 0 || window->filter_block != CONV_FILTER_BLOCK)
        return dnnl_unimplemented;
    Geometry geometry = {
        {window->stride_y, window->stride_x},
        {window->pad_top, window->pad_left},
        {cvy_max((output->h - 1) * window->stride_y + window->height - input->h - window->pad_top, 0),
         cvy_max((output->w - 1) * window->stride_x + window->width - input->w - window->pad_left, 0)}};
    OnednnLayout layouts[TENSOR_COUNT] = {0};
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t forward = NULL;
    dnnl_status_t status = dnnl_primitive_attr_create(&attributes);
    status = status ? status : dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
    status = status ? status : layout_of(&layouts[SOURCE], input, input->dtype, dnnl_nhwc);
    status = status ? status : layout_of(&layouts[DESTINATION], output, output->dtype, dnnl_nhwc);
    status = status ? status
                    : layout_of(&layouts[FILTER], cvy_onednn_filter(spec), input->dtype, dnnl_format_tag_any);
    if (op != OP_CONV)
        status = status ? status : describe(engine, OP_CONV, layouts, &geometry, attributes, NULL, &forward);
    if (op == OP_CONV_WEIGHT_GRAD && !status) { /* the gradient is summed in fp32 */
        layout_release(&layouts[FILTER]);
        layouts[FILTER] = (OnednnLayout){0};
        status = layout_of(&layouts[FILTER], cvy_onednn_filter(spec), DTYPE_F32, dnnl_format_tag_any);
    }
    status = status ? status : describe(engine, op, layouts, &geometry, attributes, forward, out);
    dnnl_primitive_desc_destroy(forward);
    dnnl_primitive_attr_destroy(attributes);
    for (int i = 0; i < TENSOR_COUNT; i++)
        layout_release(&layouts[i]);
    return status;
}

dnnl_status_t cvy_onednn_describe_reorder(dnnl_engine_t engine, const NodeSpec *spec,
                                          const_dnnl_primitive_desc_t convolution,
                                          dnnl_primitive_desc_t *out) {
    OnednnLayout ours;
    dnnl_status_t status = layout_of(&ours, cvy_onednn_filter(spec), DTYPE_F32, dnnl_Ohwi16o);
    if (status)
        return status;
    if (spec->op == OP_CONV_WEIGHT_GRAD)
        status = dnnl_reorder_primitive_desc_create(
            out, dnnl_primitive_desc_query_md(convolution, dnnl_query_diff_weights_md, 0), engine,
            layout_handle(&ours), engine, NULL);
    else
        status = dnnl_reorder_primitive_desc_create(
            out, layout_handle(&ours), engine,
            dnnl_primitive_desc_query_md(convolution, dnnl_query_weights_md, 0), engine, NULL);
    layout_release(&ours);
    return status;
}
