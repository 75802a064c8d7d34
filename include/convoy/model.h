/* Networks: the built-in ones by name, and the builder that they are written with. */
#ifndef CONVOY_MODEL_H
#define CONVOY_MODEL_H

#include <stdbool.h>
#include <stdint.h>

#include "convoy/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct convoy_model convoy_model;

/* A feature map of a model under construction. */
typedef int32_t convoy_tensor;

/* A sliding window. Padding is negative where rows or columns are skipped. */
typedef struct convoy_window {
    int height, width, stride;
    int pad_top, pad_left, pad_bottom, pad_right;
} convoy_window;

/* In both, zero is the default of every field. A stride_x leaves the window's stride to the rows. */
typedef struct convoy_conv_options {
    int stride_x, dilation_y, dilation_x;
    int groups; /* as many as the input has channels make it depthwise */
    bool has_bias;
} convoy_conv_options;

typedef struct convoy_pool_options {
    int stride_x;
    bool is_average;
    bool rounds_up;      /* PyTorch's ceil_mode */
    bool counts_padding; /* in an average's divisor */
} convoy_pool_options;

/* A window padded by half its size on every side. */
CONVOY_API convoy_window convoy_window_centered(int height, int width, int stride);

/* A finished built-in model, such as "resnet50" or "amoebanetd-18x208". An image size of 0 is the model's
 * usual one. */
CONVOY_API convoy_status convoy_model_create_named(const char *name, int image_size, int classes,
                                                   convoy_model **out, convoy_error *err);
/* The name of the index-th built-in model, or NULL past the last. */
CONVOY_API const char *convoy_model_builtin_name(int index);

/* Starts an empty model for square RGB images. The building calls cannot fail one by one: the first mistake
 * is kept, later calls do nothing, and convoy_model_finish reports it. `name` arguments are the prefixes of
 * tensor names in weight files ("conv1" gives "conv1.weight"). */
CONVOY_API convoy_status convoy_model_create(const char *name, int image_size, convoy_model **out,
                                             convoy_error *err);
CONVOY_API void convoy_model_destroy(convoy_model *model);

/* Starts a layer: the unit that pipelines split at and that recomputation repeats. */
CONVOY_API void convoy_model_begin_layer(convoy_model *model, const char *name);
CONVOY_API convoy_tensor convoy_model_input(const convoy_model *model);
CONVOY_API int64_t convoy_model_channels(const convoy_model *model, convoy_tensor x);
CONVOY_API int convoy_model_height(const convoy_model *model, convoy_tensor x);
CONVOY_API int convoy_model_width(const convoy_model *model, convoy_tensor x);
CONVOY_API convoy_tensor convoy_model_conv(convoy_model *model, const char *name, convoy_tensor x,
                                           int64_t channels, convoy_window window);
CONVOY_API convoy_tensor convoy_model_conv_with(convoy_model *model, const char *name, convoy_tensor x,
                                                int64_t channels, convoy_window window,
                                                convoy_conv_options options);
CONVOY_API convoy_tensor convoy_model_bias(convoy_model *model, const char *name, convoy_tensor x);
/* With an epsilon of 1e-5. */
CONVOY_API convoy_tensor convoy_model_batch_norm(convoy_model *model, const char *name, convoy_tensor x);
CONVOY_API convoy_tensor convoy_model_batch_norm_with(convoy_model *model, const char *name, convoy_tensor x,
                                                      double epsilon);
/* PyTorch's momentum, for all of the model's batch norms. The option `bn-momentum` overrides it. */
CONVOY_API void convoy_model_set_norm_momentum(convoy_model *model, double momentum);
/* Over each pixel's channels. */
CONVOY_API convoy_tensor convoy_model_layer_norm(convoy_model *model, const char *name, convoy_tensor x,
                                                 double epsilon);
/* A learned factor for each channel, of shape [C, 1, 1]. Here `name` is the tensor's whole name. */
CONVOY_API convoy_tensor convoy_model_layer_scale(convoy_model *model, const char *name, convoy_tensor x,
                                                  double initial);
/* Multiplies each image's pixels by its one pixel in `factors`, as squeeze-and-excitation does. */
CONVOY_API convoy_tensor convoy_model_scale(convoy_model *model, convoy_tensor x, convoy_tensor factors);
CONVOY_API convoy_tensor convoy_model_relu(convoy_model *model, convoy_tensor x);
/* "relu", "relu6", "silu", "gelu" (with erf), "sigmoid", "hard_sigmoid" or "hard_swish". */
CONVOY_API convoy_tensor convoy_model_activation(convoy_model *model, convoy_tensor x, const char *kind);
CONVOY_API convoy_tensor convoy_model_add(convoy_model *model, convoy_tensor a, convoy_tensor b);
/* An addition that marks the batch norm that made `branch` for zero initialization. */
CONVOY_API convoy_tensor convoy_model_residual(convoy_model *model, convoy_tensor branch,
                                               convoy_tensor shortcut);
CONVOY_API convoy_tensor convoy_model_concat(convoy_model *model, const convoy_tensor *parts, int count);
CONVOY_API convoy_tensor convoy_model_slice(convoy_model *model, convoy_tensor x, int64_t first,
                                            int64_t count);
/* ShuffleNet's: the groups' first channels, then their second ones, and so on. */
CONVOY_API convoy_tensor convoy_model_shuffle(convoy_model *model, convoy_tensor x, int groups);
/* One pixel with all of an image's values, in PyTorch's order: by channel, then row, then column. */
CONVOY_API convoy_tensor convoy_model_flatten(convoy_model *model, convoy_tensor x);
CONVOY_API convoy_tensor convoy_model_pool(convoy_model *model, convoy_tensor x, convoy_window window,
                                           convoy_pool_options options);
CONVOY_API convoy_tensor convoy_model_max_pool(convoy_model *model, convoy_tensor x, convoy_window window);
/* Padding is not counted in the divisor. */
CONVOY_API convoy_tensor convoy_model_avg_pool(convoy_model *model, convoy_tensor x, convoy_window window);
CONVOY_API convoy_tensor convoy_model_global_avg_pool(convoy_model *model, convoy_tensor x);
CONVOY_API convoy_tensor convoy_model_adaptive_avg_pool(convoy_model *model, convoy_tensor x, int height,
                                                        int width);
/* In training, these zero each value, or each whole image (stochastic depth), with this probability, and
 * scale up the rest. The masks follow from the seed, the step and the sample's place in the global batch. */
CONVOY_API convoy_tensor convoy_model_dropout(convoy_model *model, convoy_tensor x, double probability);
CONVOY_API convoy_tensor convoy_model_drop_path(convoy_model *model, convoy_tensor x, double probability);
/* A linear layer with bias, on a 1x1 feature map. The last one is the model's head. */
CONVOY_API convoy_tensor convoy_model_linear(convoy_model *model, const char *name, convoy_tensor x,
                                             int64_t features);
/* A linear layer without bias, on each pixel. */
CONVOY_API convoy_tensor convoy_model_dense(convoy_model *model, const char *name, convoy_tensor x,
                                            int64_t features);
/* Ends the model with the class scores: the last call's result, one pixel, from a linear layer or from a
 * convolution and a pool. */
CONVOY_API convoy_status convoy_model_finish(convoy_model *model, convoy_tensor scores, convoy_error *err);

CONVOY_API const char *convoy_model_name(const convoy_model *model);
CONVOY_API int convoy_model_image_size(const convoy_model *model);
CONVOY_API int convoy_model_classes(const convoy_model *model);
CONVOY_API int64_t convoy_model_parameters(const convoy_model *model);
/* Of the forward pass on one image: twice the multiplications of its convolutions and linear layers. */
CONVOY_API int64_t convoy_model_flops(const convoy_model *model);

#ifdef __cplusplus
}
#endif
#endif
