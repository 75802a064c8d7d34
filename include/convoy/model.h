/* Networks: the built-in ones by name, and the builder that they are written with. */
#ifndef CONVOY_MODEL_H
#define CONVOY_MODEL_H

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
CONVOY_API convoy_tensor convoy_model_conv(convoy_model *model, const char *name, convoy_tensor x,
                                           int64_t channels, convoy_window window);
CONVOY_API convoy_tensor convoy_model_batch_norm(convoy_model *model, const char *name, convoy_tensor x);
CONVOY_API convoy_tensor convoy_model_relu(convoy_model *model, convoy_tensor x);
/* "relu" or "silu". */
CONVOY_API convoy_tensor convoy_model_activation(convoy_model *model, convoy_tensor x, const char *kind);
CONVOY_API convoy_tensor convoy_model_add(convoy_model *model, convoy_tensor a, convoy_tensor b);
/* An addition that marks the batch norm that made `branch` for zero initialization. */
CONVOY_API convoy_tensor convoy_model_residual(convoy_model *model, convoy_tensor branch,
                                               convoy_tensor shortcut);
CONVOY_API convoy_tensor convoy_model_concat(convoy_model *model, const convoy_tensor *parts, int count);
CONVOY_API convoy_tensor convoy_model_max_pool(convoy_model *model, convoy_tensor x, convoy_window window);
/* Padding is not counted in the divisor. */
CONVOY_API convoy_tensor convoy_model_avg_pool(convoy_model *model, convoy_tensor x, convoy_window window);
CONVOY_API convoy_tensor convoy_model_global_avg_pool(convoy_model *model, convoy_tensor x);
/* In training, these zero each value, or each whole image (stochastic depth), with this probability, and
 * scale up the rest. The masks follow from the seed, the step and the sample's place in the global batch. */
CONVOY_API convoy_tensor convoy_model_dropout(convoy_model *model, convoy_tensor x, double probability);
CONVOY_API convoy_tensor convoy_model_drop_path(convoy_model *model, convoy_tensor x, double probability);
/* A linear layer with bias, on a 1x1 feature map. The last one is the model's head. */
CONVOY_API convoy_tensor convoy_model_linear(convoy_model *model, const char *name, convoy_tensor x,
                                             int64_t features);
/* Ends the model with the class scores, which come from a linear layer. */
CONVOY_API convoy_status convoy_model_finish(convoy_model *model, convoy_tensor scores, convoy_error *err);

CONVOY_API const char *convoy_model_name(const convoy_model *model);
CONVOY_API int convoy_model_image_size(const convoy_model *model);
CONVOY_API int convoy_model_classes(const convoy_model *model);
CONVOY_API int64_t convoy_model_parameters(const convoy_model *model);

#ifdef __cplusplus
}
#endif
#endif
