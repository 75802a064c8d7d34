/* Convolutions and pools. */
#include "base/sizes.h"
#include "ops/gradients.h"

enum { MAX_WINDOW = 15, MAX_DILATION = 64, MAX_ADAPTIVE = 256 };

typedef struct {
    int64_t size, stride, dilation, before, after;
} Axis;

/* The outputs along one axis: 0 where the window does not fit, and -1 where it is invalid. */
static int64_t slide(const Node *node, int64_t input, Axis axis) {
    const Window *window = &node->attributes.window;
    if (window->pooling == POOLING_ADAPTIVE)
        return axis.size >= 1 && axis.size <= MAX_ADAPTIVE ? axis.size : -1;
    /* A pooling window that held nothing but padding would have no value. */
    int64_t reach = node->op == OP_CONV ? MAX_WINDOW : 0, span = (axis.size - 1) * axis.dilation + 1;
    if (cvy_min(axis.size, axis.stride) < 1 || cvy_max(axis.size, axis.stride) > MAX_WINDOW ||
        cvy_min(axis.before, axis.after) < -reach || cvy_max(axis.before, axis.after) >= span + reach)
        return -1;
    int64_t room = input + axis.before + axis.after - span + (window->rounds_up ? axis.stride - 1 : 0);
    int64_t outputs = room < 0 ? 0 : room / axis.stride + 1;
    return outputs - (window->rounds_up && (outputs - 1) * axis.stride >= input + axis.before);
}

static convoy_status check_settings(const Node *node, int64_t inputs, int64_t outputs, convoy_error *err) {
    const Window *window = &node->attributes.window;
    bool is_conv = node->op == OP_CONV;
    if (cvy_min(window->dilation_y, window->dilation_x) < 1 ||
        cvy_max(window->dilation_y, window->dilation_x) > (is_conv ? MAX_DILATION : 1))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a dilation of %dx%d is invalid; use 1 to %d, and 1 in a pool", window->dilation_y,
                        window->dilation_x, MAX_DILATION);
    if (window->groups < 1 || inputs % window->groups || outputs % window->groups ||
        (!is_conv && window->groups > 1))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "%d groups do not divide %d inputs and %d outputs; use a divisor of both",
                        window->groups, (int)inputs, (int)outputs);
    if ((uint32_t)window->pooling > (node->op == OP_AVG_POOL ? POOLING_ADAPTIVE : POOLING_PLAIN) ||
        (is_conv && window->rounds_up))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "only an average pool counts padding or adapts, and only a pool rounds up");
    return CONVOY_OK;
}

static convoy_status infer_window(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    const Window *window = &node->attributes.window;
    int64_t channels =
        node->op == OP_CONV ? cvy_graph_tensor(graph, node->operands[ROLE_WEIGHT])->n : shape->c;
    CVY_TRY(check_settings(node, shape->c, channels, err));
    int64_t rows = slide(
        node, shape->h,
        (Axis){window->height, window->stride_y, window->dilation_y, window->pad_top, window->pad_bottom});
    int64_t columns = slide(
        node, shape->w,
        (Axis){window->width, window->stride_x, window->dilation_x, window->pad_left, window->pad_right});
    if (rows < 0 || columns < 0)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "a window of %dx%d with stride %d is invalid; sizes and strides run from 1 to %d, and "
            "padding stays below the size",
            window->height, window->width, window->stride_y,
            window->pooling == POOLING_ADAPTIVE ? MAX_ADAPTIVE : MAX_WINDOW);
    if (rows == 0 || columns == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a %dx%d window does not fit a %dx%d feature map; use a larger `image-size`",
                        window->height, window->width, (int)shape->h, (int)shape->w);
    shape->h = rows;
    shape->w = columns;
    shape->c = channels;
    return CONVOY_OK;
}

/* Where the sizes divide, an adaptive pool is a plain one, or a copy. */
static void fix_pool_window(Graph *graph, Node node, bool trains) {
    (void)trains;
    const Tensor *x = cvy_graph_tensor(graph, node.operands[ROLE_X]);
    Window *window = &node.attributes.window;
    int rows = window->height, columns = window->width;
    if (window->pooling == POOLING_ADAPTIVE && x->h % rows == 0 && x->w % columns == 0) {
        *window = cvy_window((int)x->h / rows, (int)x->w / columns, 1, 0, 0);
        window->stride_y = rows * columns > 1 ? window->height : 1;
        window->stride_x = rows * columns > 1 ? window->width : 1;
        if (rows * columns > 1 && window->height * window->width == 1)
            node.op = OP_MAP, node.attributes = (Attributes){0};
    }
    cvy_graph_add_node(graph, node);
}

static void derive_conv(Backward *backward, const Node *node, TensorId gradient) {
    TensorId x = node->operands[ROLE_X], weight = node->operands[ROLE_WEIGHT],
             target = cvy_backward_target(backward, weight);
    if (target)
        cvy_backward_emit(backward,
                          (Node){OP_CONV_WEIGHT_GRAD, .attributes = node->attributes,
                                 .operands = {[ROLE_X] = x, [ROLE_DY] = gradient, [ROLE_TARGET] = target}},
                          0);
    cvy_backward_derive(backward, x,
                        (Node){OP_CONV_DATA_GRAD, .attributes = node->attributes,
                               .operands = {[ROLE_X] = gradient, [ROLE_WEIGHT] = weight}});
}

static void derive_max_pool(Backward *backward, const Node *node, TensorId gradient) {
    TensorId result = node->operands[ROLE_RESULT];
    Tensor argmax = cvy_tensor_like(cvy_graph_tensor(backward->graph, result));
    argmax.dtype = DTYPE_U8;
    TensorId indices = cvy_graph_add_tensor(backward->graph, argmax);
    backward->graph->nodes.items[backward->writers[result] - 1].operands[ROLE_ARGMAX] = indices;
    cvy_backward_derive(backward, node->operands[ROLE_X],
                        (Node){OP_MAX_POOL_GRAD, .attributes = node->attributes,
                               .operands = {[ROLE_X] = gradient, [ROLE_INDICES] = indices}});
}

static void derive_avg_pool(Backward *backward, const Node *node, TensorId gradient) {
    cvy_backward_derive(
        backward, node->operands[ROLE_X],
        (Node){OP_AVG_POOL_GRAD, .attributes = node->attributes, .operands = {[ROLE_X] = gradient}});
}

static int64_t conv_flops(const NodeSpec *spec) {
    Role output = spec->op == OP_CONV ? ROLE_RESULT : spec->op == OP_CONV_DATA_GRAD ? ROLE_X : ROLE_DY;
    const TensorSpec *filter = &spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_WEIGHT];
    return 2 * cvy_spec_pixels(&spec->operands[output]) * cvy_spec_pixels(filter) * filter->c;
}

static void describe_window(const NodeSpec *spec, char *text, size_t capacity) {
    const Window *window = &spec->attributes.window;
    char stride[16] = "", dilation[32] = "", groups[16] = "";
    if (window->stride_x != window->stride_y)
        snprintf(stride, sizeof stride, "x%d", window->stride_x);
    if (window->dilation_y != 1 || window->dilation_x != 1)
        snprintf(dilation, sizeof dilation, " d%dx%d", window->dilation_y, window->dilation_x);
    if (window->groups != 1)
        snprintf(groups, sizeof groups, " g%d", window->groups);
    snprintf(text, capacity, " %s%dx%d/%d%s%s%s", window->pooling == POOLING_ADAPTIVE ? "to " : "",
             window->height, window->width, window->stride_y, stride, dilation, groups);
}

#define POOL .describe = describe_window
#define CONV .describe = describe_window, .flops = conv_flops

const OpDef cvy_window_ops[OP_COUNT] = {
    [OP_CONV] = {"conv", X_TO_RESULT | HAS(WEIGHT), CONV, .takes_prologue = true, .takes_epilogue = true,
                 .infer = infer_window, .gradient = derive_conv},
    [OP_CONV_DATA_GRAD] = {"conv_data_grad", X_TO_RESULT | HAS(WEIGHT), CONV, .takes_epilogue = true,
                           .operands = {{ROLE_X, "dy"}}},
    [OP_CONV_WEIGHT_GRAD] = {"conv_weight_grad", X_TO_TARGET | HAS(DY), CONV, .takes_prologue = true,
                             .operands = {{ROLE_TARGET, "gradient"}}},
    [OP_MAX_POOL] = {"max_pool", X_TO_RESULT, POOL, .takes_prologue = true, .infer = infer_window,
                     .gradient = derive_max_pool},
    [OP_MAX_POOL_GRAD] = {"max_pool_grad", HAS(X) | HAS(INDICES), POOL, .takes_epilogue = true,
                          .operands = {{ROLE_X, "dy"}, {ROLE_INDICES, "argmax"}}},
    [OP_AVG_POOL] = {"avg_pool", X_TO_RESULT, POOL, .takes_prologue = true, .takes_epilogue = true,
                     .infer = infer_window, .set_mode = fix_pool_window, .gradient = derive_avg_pool},
    [OP_AVG_POOL_GRAD] = {"avg_pool_grad", HAS(X), POOL, .takes_epilogue = true,
                          .operands = {{ROLE_X, "dy"}}},
};
