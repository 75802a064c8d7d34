/* tf_cnn_benchmarks' smallest network: the picture goes to one unit, and that to 4096. The tool gives each
 * pixel a weight of its own; here patches share theirs, at the same cost. */
#include "base/sizes.h"
#include "models/zoo/zoo.h"

static convoy_tensor build(convoy_model *model, const void *design, int classes) {
    (void)design;
    int side = (int)cvy_min(convoy_model_image_size(model), 15);
    convoy_model_begin_layer(model, "hidden");
    convoy_tensor x =
        convoy_model_conv(model, "affine0", convoy_model_input(model), 1, (convoy_window){side, side, side});
    x = convoy_model_relu(model, convoy_model_global_avg_pool(model, x));
    x = convoy_model_relu(model, convoy_model_linear(model, "affine1", x, 4096));
    convoy_model_begin_layer(model, "fc");
    return convoy_model_linear(model, "fc", x, classes);
}

const ZooEntry cvy_zoo_tf_trivial[] = {{"tf-trivial", 227, build}, {NULL}};
