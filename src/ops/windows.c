/* Convolutions and pools. */
#include "base/sizes.h"
#include "ops/gradients.h"

enum { MAX_WINDOW = 15 };

/* The outputs along one axis: 0 where the window does not fit, and -1 where it is invalid. */
static int64_t slide(const Node *node, int64_t input, int64_t size, int64_t stride, int64_t before,
                     int64_t after) {
    /* A pooling window that held nothing but padding would have no value. */
    int64_t reach = node->op == OP_CONV ? MAX_WINDOW : 0, room = input + before + after - size;
    if (cvy_min(size, stride) < 1 || cvy_max(size, stride) > MAX_WINDOW || cvy_min(before, after) < -reach ||
        cvy_max(before, after) >= size + reach)
        return -1;
    return room < 0 ? 0 : room / stride + 1;
}

static convoy_status infer_window(const Graph *graph, const Node *node, Tensor *shape, convoy_error *err) {
    const Window *window = &node->attributes.window;
    int64_t rows = window->height, columns = window->width;
    if (window->pooling != POOLING_ADAPTIVE) {
        rows = slide(node, shape->h, window->height, window->stride_y, window->pad_top, window->pad_bottom);
        columns = slide(node, shape->w, window->width, window->stride_x, window->pad_left, window->pad_right);
    }
    if (rows < 0 || columns < 0)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "a window of %dx%d with stride %d is invalid; sizes and strides run from 1 to %d, and "
            "padding stays below the size",
            window->height, window->width, window->stride_y, MAX_WINDOW);
    if (rows == 0 || columns == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a %dx%d window does not fit a %dx%d feature map; use a larger `image-size`",
                        window->height, window->width, (int)shape->h, (int)shape->w);
    shape->h = rows;
    shape->w = columns;
    if (node->op == OP_CONV)
        shape->c = cvy_graph_tensor(graph, node->operands[ROLE_WEIGHT])->n;
    return CONVOY_OK;
}

/* A global pool's window is the whole image. */
static void fix_pool_window(Graph *graph, Node node, bool trains) {
    (void)trains;
    const Tensor *x = cvy_graph_tensor(graph, node.operands[ROLE_X]);
    if (node.attributes.window.pooling == POOLING_ADAPTIVE)
        node.attributes.window = cvy_window((int)x->h, (int)x->w, 1, 0, 0);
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
    snprintf(text, capacity, " %dx%d/%d", window->height, window->width, window->stride_y);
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
    [OP_MAX_POOL_GRAD] = {"max_pool_grad", X_TO_RESULT | HAS(INDICES), POOL, .takes_epilogue = true,
                          .operands = {{ROLE_X, "dy"}, {ROLE_INDICES, "argmax"}}},
    [OP_AVG_POOL] = {"avg_pool", X_TO_RESULT, POOL, .takes_prologue = true, .takes_epilogue = true,
                     .infer = infer_window, .set_mode = fix_pool_window, .gradient = derive_avg_pool},
    [OP_AVG_POOL_GRAD] = {"avg_pool_grad", X_TO_RESULT, POOL, .takes_epilogue = true,
                          .operands = {{ROLE_X, "dy"}}},
};
